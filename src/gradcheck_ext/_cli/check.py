"""gradcheck-ext check: a saved gradient against a loss."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from .._entry import check
from .._problem import Native, PyTree
from .._report import Report
from .arguments import AddParser, Source, add_common_options, common_keywords, policy
from .loss import Loss, blame
from .output import describe, publish, refuse_bad_destination
from .tables import Tables


def add_to(add_parser: AddParser) -> None:
    command = add_parser(
        "check",
        help="check a saved gradient against a loss",
        description="Checks a saved gradient against a loss. The inputs are never written.",
    )
    command.set_defaults(main=_main, describe=_describe)
    add = command.add_argument
    add("loss", help="model.py:function, module:function or library.so:symbol")
    for option, required, text in (
        ("--params", True, "the tables: .npy, .npz or .safetensors"),
        ("--grad", True, "their gradients; a sparse one is two arrays, ids and values"),
        ("--rows", False, "check only these rows: text with one id to a line, or an array file"),
        ("--cols", False, "check only these columns, given in the same way"),
    ):
        add(
            option,
            action="append",
            default=[],
            type=Source.parse,
            required=required,
            metavar="[NAME=]FILE",
            help=text,
        )
    add("--scheduler", metavar="ADDRESS", help="evaluate the loss on this Dask cluster")
    add("--policy", type=policy, help="sweep (the default), sample:N, largest:N or exhaustive")
    add("--reduce", choices=["mean", "sum"], help="the loss returns one value for each example")
    add_common_options(command)


def _main(options: argparse.Namespace) -> int:
    sources = [*options.params, *options.grad, *options.rows, *options.cols]
    inputs = [options.loss.rpartition(":")[0], *(source.path for source in sources)]
    refuse_bad_destination("--json", options.json, inputs)
    with redirect_stdout(sys.stderr):  # what the loss prints is no part of the report
        report = _check(options)
    return publish(report, options.json)


def _check(options: argparse.Namespace) -> Report:
    tables = Tables(options.params)
    grad: PyTree = tables.gradient(options.grad)
    rows: PyTree = tables.indices(options.rows, "--rows") or None
    cols: PyTree = tables.indices(options.cols, "--cols") or None
    loss = Loss(options.loss, tables.dtype)
    x: PyTree = tables.arrays
    if None in x or (len(x) == 1 and isinstance(loss.function, Native)):
        x, grad, rows, cols = (one and next(iter(one.values())) for one in (x, grad, rows, cols))
    keywords = {"policy": options.policy, "reduce": options.reduce, **common_keywords(options)}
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


def _describe(error: BaseException, options: argparse.Namespace) -> str:
    if place := blame(error):
        return f"{options.loss} raised {type(error).__name__} at {place}: {error}"
    return describe(error)
