"""Removing the reports of an earlier run, so that no end of this one can leave them standing."""

import argparse
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from .output import is_among, is_special

# This comes before the options are known to be good, and so before the inputs are known. A file
# that does not begin as a report does may be one of them, and cannot mislead anyone by staying.
_REPORT = re.compile(
    rb'\s*(\{\s*("format_version":\s*\d+,\s*)?"status":\s*"(pass|fail|inconclusive|error)"'
    rb"|(<\?xml[^>]*>\s*)?<testsuite)"
)


def remove_old_reports(words: list[str]) -> None:
    if "-h" in words or "--help" in words:
        return
    targets: list[str | None] = []
    for option in ("--json", "--junit"):  # one at a time, so that no words can make a parser fail
        parser = argparse.ArgumentParser(add_help=False)
        parser.add_argument(option, dest="targets", nargs="?", action="append", default=[])
        found, words = parser.parse_known_args(words)
        targets += found.targets
    for target in filter(None, targets):
        with suppress(OSError):  # a destination that cannot be written is refused later
            if target != "-" and not is_special(target) and not is_among(target, paths_in(words)):
                _remove_report(os.path.realpath(target))


def _remove_report(path: str) -> None:
    with open(path, "rb") as file:
        if not _REPORT.match(file.read(256)):
            return
    try:
        os.remove(path)
    except OSError:  # its folder is not ours, or it is mounted into a container
        os.truncate(path, 0)


def paths_in(words: Iterable[str]) -> Iterator[str]:
    """Whatever could be a file in these options, even if they are wrong."""
    for word in words:
        yield word.rpartition(":")[0]
        for skipped in range(3):  # --option=NAME=FILE
            yield word.split("=", skipped)[-1]
