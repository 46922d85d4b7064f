"""gradcheck-ext run: the hand-written ops of a script that nobody has changed."""

import argparse
import gc
import io
import multiprocessing
import os
import runpy
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from functools import partial
from typing import NoReturn, TextIO

from .._core import Undo
from .._entry.tracing import Recording, Session, report_on, validated
from .._problem.references import is_library
from .._report import Status
from .arguments import AddParser, add_common_options, common_keywords
from .loss import blame
from .output import describe, exit_code, note, publish, refuse_bad_destination
from .stale import remove_old_reports


def add_to(add_parser: AddParser) -> None:
    command = add_parser(
        "run",
        help="check the hand-written ops of a training script",
        usage="%(prog)s [options] (SCRIPT | -m MODULE) [ARGS ...]",
        description="Runs a script to the end of its first backward pass, and checks each "
        "hand-written op that it used. The options come before the script.",
    )
    command.set_defaults(main=_main, describe=_describe)
    add = command.add_argument
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run this module, as python -m does")
    add("script", nargs=argparse.REMAINDER, help="the script, and its own arguments")
    add("--steps", type=int, default=1, metavar="N", help="run to the end of N backward passes")
    add("--skip", action="append", default=[], metavar="NAME", help="an op that is no derivative")
    add("--every-call", action="store_true", help="also check the calls that are like another")
    add("--save", metavar="FOLDER", help="write each failure's inputs, and a script that shows it")
    add_common_options(command)


def _main(options: argparse.Namespace) -> int:
    remove_old_reports([f"--json={options.json}"] if options.json else [])
    words = _words(options)
    refuse_bad_destination("--json", options.json, words)
    if options.steps < 1:
        raise ValueError(f"--steps is {options.steps}; it must be at least 1")
    for name in ("json", "save"):  # the script may change the working folder
        if getattr(options, name) not in (None, "-"):
            setattr(options, name, os.path.abspath(getattr(options, name)))
    return _Run(options, sys.stdout).through(_program(words, is_module=bool(options.module)))


def _words(options: argparse.Namespace) -> list[str]:
    if not (words := [*(options.module or ()), *options.script]):
        raise ValueError("there is nothing to run; name a script, or a module with -m")
    return words[1:] if words[0] == "--" and words[1:] else words


def _program(words: list[str], is_module: bool) -> Callable[[], object]:
    """As `python` would run it."""
    if not is_module:
        os.stat(words[0])
    sys.argv = words
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(words[0])))
    if is_module:
        return partial(runpy.run_module, words[0], run_name="__main__", alter_sys=True)
    return partial(runpy.run_path, os.path.abspath(words[0]), run_name="__main__")


class _Run:
    def __init__(self, options: argparse.Namespace, output: TextIO) -> None:
        self._options, self._output, self._process = options, output, os.getpid()
        keywords = common_keywords(options)
        self._progress, self._keywords = keywords.pop("progress"), validated(keywords)
        self._recording = Recording(options.skip, options.every_call)
        self._recording.after_backward = self._count_pass
        self._session, self._undo, self._passes = Session(self._recording), Undo(), 0

    def through(self, program: Callable[[], object]) -> int:
        with redirect_stdout(sys.stderr), self._undo:  # what it prints is no part of the report
            self._session.start(self._undo)
            try:
                program()
            except SystemExit as end:
                if end.code:
                    raise
            note(f"the script ended after {self._passes} of {self._options.steps} backward passes")
            return self._conclude()

    def _count_pass(self) -> None:
        self._passes += os.getpid() == self._process
        if self._passes == self._options.steps:
            note(f"the script was stopped after the backward pass at {_users_line()}")
            _end_process(exit_code(self._conclude, self._options))

    def _conclude(self) -> int:
        self._session.finish()
        self._session.close()
        report = report_on(self._session, self._keywords, self._progress)
        with redirect_stdout(self._output):
            code = publish(report, self._options.json)
            sys.stdout.flush()
        for op in report.ops if self._options.save else ():
            if op.report.status == Status.FAIL:
                note(f"{op.save(self._options.save)} shows the failure of {op.name}")
        return code


def _users_line() -> str:
    frames = traceback.walk_stack(sys._getframe())
    frame, line = next(one for one in frames if not is_library(one[0].f_globals.get("__name__")))
    return f"{os.path.basename(frame.f_code.co_filename)}, line {line}"


def _end_process(code: int) -> NoReturn:
    """An exception would run the script's handlers, which may go on or save a checkpoint."""
    for child in multiprocessing.active_children():  # such as a data loader's
        child.terminate()
    for file in [
        one for one in gc.get_objects() if type(one) in (io.TextIOWrapper, io.BufferedWriter)
    ]:
        with suppress(OSError, ValueError):  # it is closed
            file.flush()
    os._exit(code)


def _describe(error: BaseException, options: argparse.Namespace) -> str:
    if isinstance(error, SystemExit):
        return f"the script exited with {error.code!r} before the end of its backward pass"
    if place := blame(error):
        return f"the script raised {type(error).__name__} at {place}: {error}"
    return describe(error)
