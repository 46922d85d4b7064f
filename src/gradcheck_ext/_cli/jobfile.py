"""The job file: TOML whose keys are the options of gradcheck-ext check."""

import argparse
import tomllib
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NoReturn

from . import check
from .ids import STANDARD_INPUT

Settings = dict[str, Any]


def read_jobs(path: str) -> dict[str, Settings]:
    """The settings of each job, with those at the top of the file as their defaults."""
    try:
        defaults = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as that") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    jobs = defaults.pop("jobs", None)
    if not (
        jobs and isinstance(jobs, dict) and all(isinstance(one, dict) for one in jobs.values())
    ):
        raise ValueError(f"{path} must list its jobs, each under a line such as [jobs.NAME]")
    return {name: _spelled(defaults) | _spelled(job) for name, job in jobs.items()}


def _spelled(settings: Settings) -> Settings:
    return {key.replace("_", "-"): value for key, value in settings.items()}


def words_of(value: object) -> Iterator[str]:
    """A setting as it would be typed: a word for each item of a list, and NAME=FILE for a table."""
    if isinstance(value, list):
        for item in value:
            yield from words_of(item)
    elif isinstance(value, dict):
        for name, item in value.items():
            joint = "." if isinstance(item, dict) else "="  # TOML nests a name that has dots
            yield from (f"{name}{joint}{word}" for word in words_of(item))
    else:
        yield str(value)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message.replace("argument --", "").replace(" --", " "))


def options_of(settings: Settings) -> argparse.Namespace:
    """Through the command's own parser, so that a job means what the same options would."""
    parser = _Parser(add_help=False)
    check.add_options(parser)
    blank = vars(parser.parse_args(["loss", "--params=", "--grad="]))
    known = _spelled({key: value for key, value in blank.items() if key != "json"})
    words, switches = [], {}
    for key, value in settings.items():
        if key not in known:
            close = get_close_matches(key, known, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(known)}"
            raise ValueError(f"a job has no setting {key!r}; {hint}")
        is_switch = key in ("widen", "progress", "traceback")
        if isinstance(value, bool) != is_switch:
            raise ValueError(
                f"{key} is {value!r}; it {'must' if is_switch else 'cannot'} be true or false"
            )
        if isinstance(value, list | dict) and not isinstance(known[key], list):
            raise ValueError(f"{key} is {value!r}; give it one value")
        if is_switch:
            switches[key] = value
        else:
            words += [word if key == "loss" else f"--{key}={word}" for word in words_of(value)]
    options = parser.parse_args(words, argparse.Namespace(**switches))
    if STANDARD_INPUT in check.files_of(options):
        raise ValueError("a job cannot read standard input; put the ids in a file")
    return options
