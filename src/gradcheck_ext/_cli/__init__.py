"""The gradcheck-ext command."""

import sys
from collections.abc import Sequence

from . import check, jobs
from .arguments import root_parser
from .output import BAD_USAGE, INTERRUPTED
from .stale import remove_old_reports


def main(arguments: Sequence[str] | None = None) -> int:
    parser = root_parser()
    commands = parser.add_subparsers(dest="command", required=True)
    check.add_to(commands.add_parser)
    jobs.add_to(commands.add_parser)
    remove_old_reports(list(sys.argv[1:] if arguments is None else arguments))
    options = parser.parse_args(arguments)
    try:
        return int(options.main(options))
    except KeyboardInterrupt:
        return INTERRUPTED
    except (Exception, SystemExit) as error:  # Python's own exit code would read as a verdict
        if options.traceback:
            sys.excepthook(type(error), error, error.__traceback__)
        message = " ".join(options.describe(error, options).splitlines())
        print("gradcheck-ext:", message, file=sys.stderr)
        return BAD_USAGE
