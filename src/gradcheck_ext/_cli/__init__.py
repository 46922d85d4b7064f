"""The gradcheck-ext command."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

from .._entry import check
from .._problem import Native, PyTree
from .._report import Report, Status
from .arguments import parser
from .loss import Loss, blame
from .tables import Tables

EXIT_CODES = {Status.PASS: 0, Status.FAIL: 1, Status.INCONCLUSIVE: 3}
BAD_USAGE = 2
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        _refuse_bad_destination(options)
        with redirect_stdout(sys.stderr):  # what the loss prints is no part of the report
            report = _check(options)
        print(report.to_json() if options.json == "-" else report)
        if options.json not in (None, "-"):
            with open(options.json, "w", encoding="utf-8") as file:
                print(report.to_json(), file=file)
    except KeyboardInterrupt:
        return INTERRUPTED
    except (Exception, SystemExit) as error:  # Python's own exit code would read as a verdict
        if options.traceback:
            sys.excepthook(type(error), error, error.__traceback__)
        print("gradcheck-ext:", " ".join(_describe(error, options).splitlines()), file=sys.stderr)
        return BAD_USAGE
    return EXIT_CODES[report.status]


def _check(options: argparse.Namespace) -> Report:
    tables = Tables(options.params)
    grad: PyTree = tables.gradient(options.grad)
    rows: PyTree = tables.indices(options.rows, "--rows") or None
    cols: PyTree = tables.indices(options.cols, "--cols") or None
    loss = Loss(options.loss, tables.dtype)
    x: PyTree = tables.arrays
    if None in x or (len(x) == 1 and isinstance(loss.function, Native)):
        x, grad, rows, cols = (one and next(iter(one.values())) for one in (x, grad, rows, cols))
    passed_on = (
        "policy",
        "reduce",
        "rtol",
        "resolution",
        "widen",
        "seed",
        "max_evals",
        "max_memory",
        "progress",
    )
    keywords = {name: getattr(options, name) for name in passed_on}
    with _connected(options.scheduler) as client:
        f = loss if client else loss.function
        return check(f, x, grad, rows=rows, cols=cols, executor=client, **keywords)


@contextmanager
def _connected(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise ImportError("--scheduler needs Dask: pip install 'gradcheck_ext[dask]'") from None
    try:
        client = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise ConnectionError(f"there is no Dask scheduler at {address}: {error}") from None
    with client:
        yield client


def _refuse_bad_destination(options: argparse.Namespace) -> None:
    """Before the check, which may take hours."""
    if (target := options.json) in (None, "-"):
        return
    exists = os.path.exists(target)
    folder = os.path.dirname(target) or "."
    if os.path.isdir(target) or not os.access(target if exists else folder, os.W_OK):
        raise ValueError(f"--json {target} cannot be written; name a file in a folder that exists")
    sources = [*options.params, *options.grad, *options.rows, *options.cols]
    for path in [options.loss.rpartition(":")[0], *(source.path for source in sources)]:
        if exists and os.path.exists(path) and os.path.samefile(path, target):
            raise ValueError(f"--json {target} would overwrite an input; name another file")


def _describe(error: BaseException, options: argparse.Namespace) -> str:
    if place := blame(error):
        return f"{options.loss} raised {type(error).__name__} at {place}: {error}"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__
