"""Lists of ids in text files."""

import re
from decimal import Decimal
from pathlib import Path

import numpy as np

from .._arrays import Indices

# A whole number, also as pandas and np.savetxt write floats. 1.000 and 1.2E+07 may mean others.
_ID = re.compile(r'("?)([+-]?(?:\d+(?:\.00?)?|\d\.\d{18}e\+\d\d))\1', re.ASCII)
# A comment, a trailing separator or an empty cell. #N/A is none of them, but an id that was lost.
_FILLER = re.compile(r'^""$|[\s,;]*(#+(\s.*)?)?$')
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")


def read_ids(path: str) -> Indices:
    """One id to a line, or all on one line. Blank lines and # comments are skipped."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as that, one id to a line") from None
    stripped = (_FILLER.sub("", line.strip()) for line in text.split("\n"))
    items = [(number, line) for number, line in enumerate(stripped, 1) if line]
    if len(items) == 1 and not _THOUSANDS.fullmatch(items[0][1]):
        number, line = items[0]
        items = [(number, word) for word in re.findall(r"[^\s,;\[\]]+", line)]
    return np.array([_id(item, number, path) for number, item in items], np.int64)


def _id(text: str, line: int, path: str) -> int:
    if match := _ID.fullmatch(text):
        value = Decimal(match[2])
        if abs(value) < 2**63 and value == int(value):
            return int(value)
    raise ValueError(
        f"{path}, line {line}: {text[:40]!r} is not an id; write one whole number to a line, in "
        "plain digits, and begin other lines with '# '"
    )
