"""The amd-backend command."""

import argparse
from collections.abc import Sequence

from amd_backend import __version__
from amd_backend.cli import bench, check, demo, info, tune
from amd_backend.cli.report import COULD_NOT_RUN, INTERRUPTED, explain


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("amd-backend", description="oneDNN's primitives for AMD GPUs.")
    parser.add_argument("--version", action="version", version=f"amd-backend {__version__}")
    commands = parser.add_subparsers(required=True, metavar="command")
    for module in (demo, info, check, bench, tune):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:  # Python's own status for it would be that of a wrong result
        explain(error)
        return COULD_NOT_RUN
