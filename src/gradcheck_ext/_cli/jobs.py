"""gradcheck-ext jobs: many checks, with one summary."""

import argparse
import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

from .._report import Status
from .._report.json import FORMAT_VERSION
from .arguments import AddParser
from .isolation import run_apart
from .jobfile import Settings, read_jobs, words_of
from .junit import add_junit_option, write_junit
from .outcome import ERROR, Outcome
from .output import BAD_USAGE, EXIT_CODES, describe, printable, refuse_bad_destinations, write
from .stale import paths_in

# A wrong gradient comes first, so that a job that is merely broken cannot hide it.
_WORST_FIRST = [Status.FAIL, ERROR, Status.INCONCLUSIVE, Status.PASS]


def add_to(add_parser: AddParser) -> None:
    command = add_parser(
        "jobs",
        help="run the checks in a job file",
        description="Runs each check in a TOML file, in a process of its own.",
        epilog="Exits with 1 if a job fails, else with 2 if one has an error, else with 3 if one "
        "is inconclusive, else with 0.",
    )
    command.set_defaults(main=_main, describe=lambda error, _: describe(error))
    add = command.add_argument
    add("file", help="a [jobs.NAME] table for each check, whose keys are the options of check")
    add("--json", metavar="FILE", help="also write the reports as JSON; - for standard output")
    add_junit_option(command)
    add("--traceback", action="store_true", help="show where an error came from")


def _main(options: argparse.Namespace) -> int:
    jobs = read_jobs(options.file)
    folder = os.path.dirname(os.path.abspath(options.file))
    words = words_of([list(settings.values()) for settings in jobs.values()])
    inputs = [options.file, *(os.path.join(folder, path) for path in paths_in(words))]
    refuse_bad_destinations(options.json, options.junit, inputs)

    outcomes = []
    for number, (name, settings) in enumerate(jobs.items(), 1):
        print(printable(f"gradcheck-ext: job {number} of {len(jobs)}: {name}"), file=sys.stderr)
        outcomes.append(_run(name, {"traceback": options.traceback} | settings, folder))
        if options.json != "-":
            print(printable(_in_full(outcomes[-1])), end="\n\n", flush=True)

    worst = min((one.status for one in outcomes), key=_WORST_FIRST.index)
    if options.json != "-":
        print(printable(_summary(outcomes)))
    if options.json is not None:
        write(options.json, _as_json(worst, outcomes))
    write_junit(options.junit, Path(options.file).stem, outcomes)
    return BAD_USAGE if worst == ERROR else EXIT_CODES[Status(worst)]


def _run(name: str, settings: Settings, folder: str) -> Outcome:
    start = time.monotonic()
    return run_apart(settings, folder)._replace(name=name, seconds=time.monotonic() - start)


def _in_full(outcome: Outcome) -> str:
    return f"[{outcome.name}] {'ERROR: ' * (outcome.status == ERROR)}{outcome.text}"


def _summary(outcomes: list[Outcome]) -> str:
    ordered = sorted(outcomes, key=lambda one: _WORST_FIRST.index(one.status))
    counts = Counter(one.status for one in ordered)
    total = ", ".join(f"{count} {status}" for status, count in counts.items())
    lines = (f"  {one.status:<12}  {one.name}" for one in ordered)
    return "\n".join([f"Summary: {total}", *lines])


def _as_json(worst: str, outcomes: list[Outcome]) -> str:
    jobs = [
        {
            "name": one.name,
            "status": one.status,
            "seconds": round(one.seconds, 3),
            "error": one.text if one.status == ERROR else None,
            "report": json.loads(one.json),
        }
        for one in outcomes
    ]
    return json.dumps({"format_version": FORMAT_VERSION, "status": worst, "jobs": jobs})
