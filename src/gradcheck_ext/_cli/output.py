"""What the command leaves behind: a report, and an exit code."""

import os
from collections.abc import Iterable

from .._report import Report, Status

EXIT_CODES = {Status.PASS: 0, Status.FAIL: 1, Status.INCONCLUSIVE: 3}
BAD_USAGE = 2
INTERRUPTED = 130


def refuse_bad_destination(option: str, target: str | None, inputs: Iterable[str]) -> None:
    """Before the check, which may take hours."""
    if target is None or target == "-":
        return
    exists = os.path.exists(target)
    folder = os.path.dirname(target) or "."
    if os.path.isdir(target) or not os.access(target if exists else folder, os.W_OK):
        raise ValueError(
            f"{option} {target} cannot be written; name a file in a folder that exists"
        )
    for path in inputs:
        if exists and os.path.exists(path) and os.path.samefile(path, target):
            raise ValueError(f"{option} {target} would overwrite an input; name another file")


def publish(report: Report, json: str | None) -> int:
    """Prints the report, writes it where --json says, and returns the exit code."""
    print(report.to_json() if json == "-" else report)
    if json is not None and json != "-":
        with open(json, "w", encoding="utf-8") as file:
            print(report.to_json(), file=file)
    return EXIT_CODES[report.status]


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__
