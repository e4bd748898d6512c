"""The `numbann` command: its options, and its errors."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import metadata

from numbann.cli import bench, demo
from numbann.kernels import BACKENDS
from numbann.kernels.interface import BackendUnavailableError


def version() -> str:
    try:
        return metadata.version("numbann")
    except metadata.PackageNotFoundError:  # as in a frozen program
        return "(not installed as a package)"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="numbann",
        description="A demonstration: search for nets on a table of a million rows, and train them "
        "on the Titanic table. It prints their accuracy, and their time beside NumPy's.",
    )
    parser.add_argument("--backend", choices=BACKENDS, help="default: cpu")
    parser.add_argument("--version", action="version", version=f"numbann {version()}")
    commands = parser.add_subparsers(dest="command", title="instead of the demonstration")
    purpose = "time a shape of your own on each backend, beside NumPy"
    bench.add_arguments(commands.add_parser("bench", help=purpose, description=purpose))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = make_parser()
    options = parser.parse_args(argv)
    try:
        if options.command == "bench":
            bench.print_table(options)
        else:
            demo.print_tables(options.backend or "cpu")
    except (BackendUnavailableError, bench.BenchError, MemoryError) as error:
        print("numbann: error:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `numbann | head`
        # Python flushes stdout once more as it exits, which would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
