"""The column of ids in a CSV file that has a header."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .output import note

# Also as pandas and np.savetxt write floats. 1.000 and 1.2E+07 may mean other numbers.
WHOLE_NUMBER = re.compile(r'("?)([+-]?(?:\d+(?:\.00?)?|\d\.\d{18}e\+\d\d))\1', re.ASCII)

_BLANK = re.compile(r'[\s,;"]*')
_UNNAMED = re.compile(r"Unnamed: \d+")  # what pandas calls an index that it has read back
_SERIES_HEADER = re.compile(r'("")?[,;\t]"?0"?([,;\t]|$)')
_LOST_ID = re.compile(r"nan?|n/a|null|none|inf|true|false", re.IGNORECASE)
_NAME_OF_IDS = re.compile(r"(ids?|idx|index|indices|rows?|cols?|columns?)$|^0$", re.IGNORECASE)


class Cell(NamedTuple):
    place: str  # such as "line 3"
    text: str


class _Row(NamedTuple):
    place: str
    cells: dict[int, str]  # by column, without the empty ones


def id_column(lines: list[str], label: str) -> list[Cell] | None:
    """None if there is no header."""
    first = next((line for line in lines if not _BLANK.fullmatch(line)), "")
    if not (_SERIES_HEADER.match(first) or _holds_names(first)):
        return None
    delimiter = next((one for one in "\t;," if one in first), ",")
    header, *rows = _rows(lines, delimiter, label)
    names = {k: name for k, name in header.cells.items() if not _UNNAMED.fullmatch(name)}
    columns = defaultdict[int, list[str]](list)
    for row in rows:
        if max(row.cells) > max(header.cells):
            raise ValueError(
                f"{label}, {row.place} has more columns than the header on {header.place}; write "
                "ids without thousands separators, and begin a title with '# '"
            )
        for k, text in row.cells.items():
            columns[k].append(text)
    if names.keys().isdisjoint(columns):
        return []
    if list(names.values()) == ["0"] and len(columns) == 1:
        return None  # only an empty column made it look like pandas' header

    chosen = _choose(columns, names, f"{label}, {header.place}")
    if len(columns) > 1 or re.search(r"\d", names[chosen]):
        note(f"{label}, {header.place} is read as a header, with the ids under {names[chosen]!r}")
    # A row that has only its index is a missing value, like a blank line.
    return [Cell(row.place, row.cells.get(chosen, "")) for row in rows if row.cells.keys() & names]


def _holds_names(line: str) -> bool:
    words = _UNNAMED.sub("", line).strip(' \t,;"')
    return bool(re.match(r"[^\W\d]", words)) and not (
        re.search(r"\b\d", words) or _LOST_ID.fullmatch(words)
    )


def _rows(lines: list[str], delimiter: str, label: str) -> Iterator[_Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if cells := {k: text.strip() for k, text in enumerate(row) if text.strip()}:
                yield _Row(f"line {reader.line_num}", cells)
    except csv.Error as error:
        raise ValueError(
            f"{label}, line {reader.line_num} is not CSV ({error}); write one id to a line"
        ) from None


def _choose(columns: dict[int, list[str]], names: dict[int, str], header: str) -> int:
    named = [k for k in columns if k in names]
    has_index_of_ids = any(not _is_numbering(columns[k]) for k in columns if k not in names)
    if len(names) == 1 and not has_index_of_ids:
        return named[0]
    # Beside other columns, the ids must both look like ids and be called so.
    numeric = [k for k in named if any(map(WHOLE_NUMBER.fullmatch, columns[k]))]
    if len(numeric) == 1 and _NAME_OF_IDS.search(names[numeric[0]]):
        return numeric[0]
    listed = [repr(names[k]) if k in names else "one without a name" for k in sorted(columns)]
    raise ValueError(
        f"{header}: several columns could be the ids ({', '.join(listed[:8])}); save the column "
        "of ids alone, as in frame[name].to_csv(file, index=False)"
    )


def _is_numbering(column: list[str]) -> bool:
    """The row numbers that pandas and R write by default."""
    return any(all(text == str(k) for k, text in enumerate(column, start)) for start in (0, 1))
