"""Lists of ids in text: JSON, a CSV file with a header, or plain numbers.

Whatever could be read in two ways is refused, or is read so that no id is lost, with a note.
"""

import json
import re
import sys
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import numpy as np

from .._arrays import Indices
from .id_columns import WHOLE_NUMBER, Cell, id_column
from .output import note

STANDARD_INPUT = "-"

_COMMENT = re.compile(r"(?<!#)#+(\s.*)?$")  # #N/A is none, but an id that was lost
_WORD = re.compile(r'"[^"]*"|[^ \t,;\[\]]+')
_THOUSANDS = re.compile(r'"?[+-]?[1-9]\d{0,2}([,\s]\d{3})+"?')
_ADVICE = "write one id to a line in plain digits, or a JSON list"


def shown(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


def read_ids(path: str) -> Indices:
    label = shown(path)
    data = sys.stdin.buffer.read() if path == STANDARD_INPUT else Path(path).read_bytes()
    try:
        lines = [_COMMENT.sub("", line).rstrip() for line in data.decode("utf-8-sig").splitlines()]
    except UnicodeDecodeError:
        raise ValueError(f"{label} is not UTF-8 text; save it as that, one id to a line") from None
    cells = _from_json(lines, label)
    if cells is None:
        cells = id_column(lines, label)
    if cells is None:
        cells = _from_plain(lines, label)
    return np.array([_id(cell, label) for cell in cells], np.int64)


def _from_json(lines: list[str], label: str) -> list[Cell] | None:
    text = "\n".join(lines)
    if not text.lstrip().startswith(("[", "{")):
        return None
    try:
        # Numbers stay as they were written, and a repeated key is not lost.
        value = json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        if text.count("[") == text.count("]") and "{" not in text:
            return None  # as Python and NumPy print a list
        raise ValueError(
            f"{label}, line {error.lineno}: the JSON is cut short or broken ({error.msg}); {_ADVICE}"
        ) from None
    match value:
        case tuple([(_, list() as ids)]) | (list() as ids):
            if any(isinstance(one, list) for one in ids):
                note(f"{label}: every number in the nested lists is read as an id")
            return [Cell(f"item {k}", one) for k, one in enumerate(_json_items(ids), 1)]
    keys = ", ".join(repr(key) for key, _ in value[:3]) + ", ..." * (len(value) > 3)
    raise ValueError(f"{label} holds an object ({keys}) that is not one list of ids; {_ADVICE}")


def _json_items(items: list[object]) -> Iterator[str]:
    for item in items:
        if isinstance(item, list):
            yield from _json_items(item)
        elif isinstance(item, tuple):
            yield "{...}"
        else:
            yield item if isinstance(item, str) else json.dumps(item)


def _from_plain(lines: list[str], label: str) -> list[Cell]:
    rows = {
        Cell(f"line {number}", line.strip().strip(" \t,;")): words
        for number, line in enumerate(lines, 1)
        if (words := [word.strip() for word in _WORD.findall(line) if word.strip('"').strip()])
    }
    crowded = [line for line, words in rows.items() if len(words) > 1]
    for line in crowded:
        for chunk in re.split(r"[\s;]+", line.text):
            if _THOUSANDS.fullmatch(number := chunk.strip("[],")):
                raise _not_an_id(line._replace(text=number), label)
    if crowded and "[" not in next(iter(rows)).text:
        is_grid = len(rows) > 1 and len(set(map(len, rows.values()))) == 1
        _question_separators(crowded, len(rows) == 1, is_grid, label)
    elif len(rows) > 1 and next(iter(rows.values())) in (["0"], ['"0"']):
        note(
            f"{label}, {next(iter(rows)).place}: 0 is read as an id; if it is the header that "
            "pandas gives an unnamed column, name the column or save with header=False"
        )
    return [Cell(line.place, word) for line, words in rows.items() for word in words]


def _question_separators(crowded: list[Cell], is_alone: bool, is_grid: bool, label: str) -> None:
    """Of the lines that hold several numbers, which may be columns or the parts of one number."""
    line = crowded[0]
    is_grouped = all(_THOUSANDS.fullmatch(one.text) for one in crowded)
    if is_grouped and not is_alone:
        raise _not_an_id(line, label)
    if is_grid and re.search(r"[,;\t]", line.text):
        raise ValueError(
            f"{label}, {line.place}: {line.text[:40]!r} begins several columns, and any could be "
            "the ids; keep one column, or put [ and ] around the numbers if all are ids"
        )
    if is_grid or is_grouped:
        note(f"{label}, {line.place}: each number in {line.text[:40]!r} is read as an id")


def _id(cell: Cell, label: str) -> int:
    if match := WHOLE_NUMBER.fullmatch(cell.text):
        value = Decimal(match[2])
        if abs(value) < 2**63 and value == int(value):
            return int(value)
    raise _not_an_id(cell, label)


def _not_an_id(cell: Cell, label: str) -> ValueError:
    subject = f"{label}, {cell.place}: {cell.text[:40]!r}"
    if _THOUSANDS.fullmatch(cell.text.replace(".", ",")):
        return ValueError(f"{subject} may be one number with a thousands separator; {_ADVICE}")
    return ValueError(f"{subject} is not an id; {_ADVICE}, and begin other lines with '# '")
