"""What the command leaves behind: a report, and an exit code."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterable

from .._report import Report, Status
from .._storage import READERS

EXIT_CODES = {Status.PASS: 0, Status.FAIL: 1, Status.INCONCLUSIVE: 3}
BAD_USAGE = 2
INTERRUPTED = 130

# Of inputs that no option names: the shards of a checkpoint, its index, and the loss's modules.
_INPUT_ENDINGS = (*READERS, "index.json", ".py")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def exit_code(command: Callable[[], int], options: argparse.Namespace) -> int:
    try:
        return command()
    except KeyboardInterrupt:
        return INTERRUPTED
    except (Exception, SystemExit) as error:  # Python's own exit code would read as a verdict
        if options.traceback:
            sys.excepthook(type(error), error, error.__traceback__)
        message = " ".join(options.describe(error, options).splitlines())
        print("gradcheck-ext:", message, file=sys.stderr)
        return BAD_USAGE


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
    if os.path.isfile(target) and (
        is_among(target, inputs)
        or any(name.lower().endswith(_INPUT_ENDINGS) for name in (target, os.path.realpath(target)))
    ):
        raise ValueError(f"{option} {target} would overwrite an input; name another file")


def refuse_bad_destinations(json: str | None, junit: str | None, inputs: list[str]) -> None:
    refuse_bad_destination("--json", json, inputs)
    refuse_bad_destination("--junit", junit, inputs)
    if (
        json
        and junit
        and os.path.realpath(json) == os.path.realpath(junit)
        and not is_special(json)
    ):
        raise ValueError(f"--json and --junit are both {json}; name a file for each")


def is_among(target: str, paths: Iterable[str]) -> bool:
    return any(os.path.exists(path) and os.path.samefile(path, target) for path in paths)


def is_special(path: str) -> bool:
    """A device or a pipe; or a name such as /dev/stdout, even if it leads to a plain file."""
    if not os.path.isfile(path):
        return os.path.exists(path)
    folder = os.path.realpath(os.path.dirname(path))
    if folder == "/dev/fd" or folder.startswith("/proc/"):
        return True
    return os.path.islink(path) and is_special(os.path.join(folder, os.readlink(path)))


def publish(report: Report, json: str | None) -> int:
    """Prints the report, writes it where --json says, and returns the exit code."""
    if json != "-":
        print(report)
    if json is not None:
        write(json, report.to_json())
    return EXIT_CODES[report.status]


def write(target: str, text: str) -> None:
    if target == "-":
        print(text)
        return
    sys.stdout.flush()  # the target may be /dev/stdout
    with open(target, "a" if is_special(target) else "w", encoding="utf-8") as file:
        print(text, file=file)


def note(text: str) -> None:
    print("gradcheck-ext: note:", text, file=sys.stderr)


def printable(text: str) -> str:
    """With escapes for what XML cannot hold, and a terminal would obey."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__
