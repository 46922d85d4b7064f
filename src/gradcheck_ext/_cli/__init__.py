"""The gradcheck-ext command."""

import sys
from collections.abc import Sequence
from functools import partial

from . import check, jobs, run
from .arguments import root_parser
from .output import exit_code
from .stale import remove_old_reports


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    parser = root_parser()
    commands = parser.add_subparsers(dest="command", required=True)
    for command in (run, check, jobs):
        command.add_to(commands.add_parser)
    if words[:1] != ["run"]:  # there, --json may be an option of the script
        remove_old_reports(words)
    options = parser.parse_args(words)
    return exit_code(partial(options.main, options), options)
