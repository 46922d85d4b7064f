"""What the subcommands' options have in common."""

import argparse
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from .._core import __file__ as core_file
from .._problem import Exhaustive, Largest, Policy, Sample, Sweep

AddParser = Callable[..., argparse.ArgumentParser]


class Source(NamedTuple):
    """FILE, or NAME=FILE."""

    name: str | None
    path: str

    @classmethod
    def parse(cls, text: str) -> "Source":
        name, equals, path = text.partition("=")
        is_named = equals and name and path and not os.path.exists(text)
        return cls(name, path) if is_named else cls(None, text)


def byte_count(text: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*(?:e\d+)?) ?(?:([kmgt])(i?))?b?", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is no size; write it like 256MB or 2GiB")
    power = " kmgt".index(match[2] or " ")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def policy(text: str) -> Policy:
    match text.split(":"):
        case ["sweep"]:
            return Sweep()
        case ["exhaustive"]:
            return Exhaustive()
        case ["sample" | "largest" as kind, count] if count.isdecimal():
            return (Sample if kind == "sample" else Largest)(int(count))
    raise argparse.ArgumentTypeError(f"{text!r} is none of sweep, sample:N, largest:N, exhaustive")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gradcheck-ext: {message} (see {self.prog} --help)\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("gradcheck-ext", version("gradcheck_ext"))
        parser.exit()


class _CMakeDir(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        # Beside the compiled module, which an editable install keeps apart from the sources.
        folder = os.path.join(os.path.dirname(core_file), "lib", "cmake", "gradcheck")
        if not os.path.isdir(folder):
            parser.error(f"{folder} does not exist; install gradcheck_ext with pip")
        print(folder)
        parser.exit()


def root_parser() -> argparse.ArgumentParser:
    root = _Parser(prog="gradcheck-ext", description="Checks hand-written gradients.")
    root.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    root.add_argument(
        "--cmake-dir", action=_CMakeDir, nargs=0, help="print CMake's gradcheck_DIR and exit"
    )
    return root


def add_common_options(command: argparse.ArgumentParser) -> None:
    command.epilog = (
        "Exits with 0 for a pass, 1 for a failure, 2 for bad usage and 3 for inconclusive."
    )
    add = command.add_argument
    add("--json", metavar="FILE", help="also write the report as JSON; - for standard output")
    add("--rtol", type=float, help="the gradient's allowed relative error")
    add("--resolution", type=float, help="reach this resolution, or be inconclusive")
    add("--no-widen", dest="widen", action="store_false", help="never call f in a wider type")
    add("--seed", type=int, default=0, help="one seed gives one report")
    add("--max-evals", type=int, metavar="N", help="call the loss no more often than this")
    add("--max-memory", type=byte_count, metavar="SIZE", help="hold no more than this, as in 256MB")
    add("--progress", action=argparse.BooleanOptionalAction, help="always or never show a bar")
    add("--traceback", action="store_true", help="show where an error came from")


def common_keywords(options: argparse.Namespace) -> dict[str, Any]:
    """Those options, as keywords of `check`."""
    names = ("rtol", "resolution", "widen", "seed", "max_evals", "max_memory", "progress")
    return {name: getattr(options, name) for name in names}
