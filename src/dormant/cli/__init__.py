"""The command line. Each command is a module with `configure(parser)` and `main(arguments)`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from .. import __version__
from ..errors import DormantError

NAMES = ("imports", "run", "check", "devices", "report", "explain")
COMMANDS = tuple(name for name in NAMES if os.path.exists(f"{__path__[0]}/{name}.py"))
USAGE_OR_FAULT = 2
INTERRUPTED = 130

EXIT_STATUS = """\
exit status:
  0  no error was found
  1  at least one was
  2  wrong usage, or a fault in dormant
  3  none was found, but there is no verdict: the command failed, or observations were lost
"""


def _parser(names: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dormant",
        description="Names the line that starts the GPU driver too early. Needs no GPU.",
        epilog=EXIT_STATUS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"dormant {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in names:
        command = import_module(f".{name}", __name__)
        summary, _, examples = (command.__doc__ or "").partition("\n\n")
        subparser = commands.add_parser(
            name,
            help=summary.strip(),
            description=summary,
            epilog=examples,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # an abbreviation would stop working when an option is added
        )
        command.configure(subparser)
        subparser.set_defaults(main=command.main, command_name=name)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    # Loading only the command that is asked for keeps the start-up of `run` short.
    asked = [name for name in argv[:1] if name in COMMANDS]
    arguments = _parser(asked or COMMANDS).parse_args(argv)
    try:
        status: int = arguments.main(arguments)
        sys.stdout.flush()
    except DormantError as error:
        print(f"dormant: {error}", file=sys.stderr)
        return USAGE_OR_FAULT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # the reader has gone, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return USAGE_OR_FAULT
    except Exception:  # left alone, Python would exit with 1, which means a finding
        import traceback

        traceback.print_exc()
        print("dormant: this is a fault in dormant, and there is no verdict", file=sys.stderr)
        return USAGE_OR_FAULT
    return status
