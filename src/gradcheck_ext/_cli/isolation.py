"""Running a job in a process of its own.

Its modules, its working folder and its settings then reach no other job, and neither does its crash.
"""

import multiprocessing
import os
import signal
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from .check import describe_error, examine
from .jobfile import Settings, options_of
from .outcome import ERROR, Outcome

_SECONDS_TO_EXIT = (
    10  # after its verdict; a thread that the loss left running could keep it for ever
)


def run_apart(settings: Settings, folder: str) -> Outcome:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(settings, folder, sender))
    process.start()
    sender.close()
    try:
        with receiver, suppress(EOFError):
            outcome: Outcome = receiver.recv()
            process.join(_SECONDS_TO_EXIT)
            return outcome
        process.join()
        return Outcome(
            ERROR, f"its process {_fate(process.exitcode or 0)} before there was a verdict"
        )
    finally:
        process.kill()
        process.join()


def _fate(code: int) -> str:
    return (
        f"was ended by a signal ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
    )


def _serve(settings: Settings, folder: str, sender: Connection) -> None:
    os.chdir(folder)
    os.dup2(2, 1)  # what a compiled loss prints is no part of the summary either
    os.set_inheritable(sender.fileno(), False)  # a program that the loss starts may outlive it
    with suppress(KeyboardInterrupt):
        sender.send(_attempt(settings))


def _attempt(settings: Settings) -> Outcome:
    try:
        options = options_of(settings)
    except ValueError as error:
        return Outcome(ERROR, str(error))
    try:
        return Outcome.of(examine(options))
    except (Exception, SystemExit) as error:
        if options.traceback:
            traceback.print_exc()
        return Outcome(ERROR, describe_error(error, options))
