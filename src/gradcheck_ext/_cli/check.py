"""gradcheck-ext check: a saved gradient against a loss."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import Any

from .._entry import check
from .._problem import Native
from .._report import Report
from .arguments import AddParser, Source, add_common_options, common_keywords, policy
from .contents import Contents, Name, listing, merged
from .ids import STANDARD_INPUT
from .junit import add_junit_option, write_junit
from .loss import Loss, blame
from .outcome import ERROR, Outcome
from .output import describe, note, publish, refuse_bad_destinations
from .stages import in_stages
from .tables import Tables

_FILE_OPTIONS = {
    "params": "the tables: .npy, .npz, .safetensors, .pt, or a checkpoint's folder or index.json",
    "grad": "their gradients; a sparse one is two arrays, ids and values",
    "data": "arrays for the loss's second argument, which are never differentiated",
    "rows": "check only these rows: a list of ids, - for standard input, or an array file",
    "cols": "check only these columns, given in the same way",
}


def add_to(add_parser: AddParser) -> None:
    command = add_parser(
        "check",
        help="check a saved gradient against a loss",
        description="Checks a saved gradient against a loss. The inputs are never written.",
    )
    command.set_defaults(main=_main, describe=describe_error)
    add_options(command)
    add_junit_option(command)


def add_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("loss", help="model.py:function, module:function or library.so:symbol")
    repeatable = partial(add, action="append", default=[])
    for name, text in _FILE_OPTIONS.items():
        required = name in ("params", "grad")
        repeatable(
            f"--{name}", type=Source.parse, required=required, metavar="[NAME=]FILE", help=text
        )
    repeatable("--wrt", metavar="NAME", help="check only this table, and hold the others fixed")
    add("--scheduler", metavar="ADDRESS", help="evaluate the loss on this Dask cluster")
    add("--policy", type=policy, help="sweep (the default), sample:N, largest:N or exhaustive")
    add("--reduce", choices=["mean", "sum"], help="the loss returns one value for each example")
    add_common_options(command)


def files_of(options: argparse.Namespace) -> list[str]:
    paths = (source.path for name in _FILE_OPTIONS for source in getattr(options, name))
    return [options.loss.rpartition(":")[0], *paths]


def _main(options: argparse.Namespace) -> int:
    refuse_bad_destinations(options.json, options.junit, files_of(options))
    start = time.monotonic()

    def record(outcome: Outcome) -> None:
        timed = outcome._replace(name=options.loss, seconds=time.monotonic() - start)
        write_junit(options.junit, "gradcheck-ext", [timed])

    try:
        report = examine(options)
    except (Exception, SystemExit) as error:
        record(Outcome(ERROR, describe_error(error, options)))
        raise
    code = publish(report, options.json)
    record(Outcome.of(report))
    return code


def examine(options: argparse.Namespace) -> Report:
    if files_of(options).count(STANDARD_INPUT) > 1:
        raise ValueError("standard input can be read only once; put the other ids in a file")
    tables = Tables(options.params, options.wrt)
    grad = tables.gradient(options.grad)
    rows, cols = tables.indices(options.rows, "--rows"), tables.indices(options.cols, "--cols")
    data, _ = merged(options.data)
    given = tables.with_ties(list(grad))
    others = sorted(set(tables.checked) - set(given), key=str)
    notes = list(_assumptions(tables, grad, others))
    for text in notes:
        note(text)

    with redirect_stdout(sys.stderr):  # what the loss prints is no part of the report
        loss = Loss(options.loss, tables.dtype, data.get(None, data or None))
        with _checking(loss, options) as run:
            x = tables.arrays
            if None in x or (len(x) == 1 and isinstance(loss.function, Native)):
                report = run(_only(x), _only(grad), rows=_only(rows), cols=_only(cols))
            else:
                on_tables = partial(run, x, grad, rows=rows or None, cols=cols or None)
                report = in_stages(on_tables, given, others, options.max_evals)
    return report.with_notes(notes)


def _only(contents: Contents) -> Any:
    return next(iter(contents.values()), None)


def _assumptions(tables: Tables, grad: Contents, unclaimed: list[Name]) -> Iterator[str]:
    """What the user may not have meant, and should learn before a check that takes hours."""
    if unclaimed:
        yield (
            f"No gradient is given for {listing(unclaimed)}, so it is claimed to be zero. To check "
            "only some tables, name them with --wrt."
        )
    if tables.passed_over:
        yield f"Held fixed, in a type that cannot be checked: {listing(tables.passed_over)}."
    for names in tables.ties:
        if len(claimed := [name for name in names if name in grad]) > 1:
            yield f"{listing(claimed)} are one tied table, so their gradients are added."


@contextmanager
def _checking(loss: Loss, options: argparse.Namespace) -> Iterator[Callable[..., Report]]:
    """`check`, with the loss and the options filled in."""
    keywords = {"policy": options.policy, "reduce": options.reduce, **common_keywords(options)}
    if options.scheduler is None:
        yield partial(check, loss.function, args=loss.args, **keywords)
    else:
        with _connect(options.scheduler) as client:
            yield partial(check, loss, executor=client, **keywords)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ImportError("--scheduler needs Dask: pip install 'gradcheck_ext[dask]'") from None
    try:
        return Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise ConnectionError(f"there is no Dask scheduler at {address}: {error}") from None


def describe_error(error: BaseException, options: argparse.Namespace) -> str:
    if place := blame(error):
        return f"{options.loss} raised {type(error).__name__} at {place}: {error}"
    return describe(error)
