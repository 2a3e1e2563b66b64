"""The `downslope` command."""

import atexit
import contextlib
import gc
import os
import sys
from collections.abc import Sequence

import typer

from downslope.cli import terminal
from downslope.cli.arguments import Command, app

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Errors become one line on standard error."""
    terminal.use_utf8()
    if arguments is None:
        # The process is ours. Searching the libraries' objects for cycles, as they load and again
        # at exit, would take a quarter of a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        command = app(arguments, prog_name="downslope", standalone_mode=False)
        if not isinstance(command, Command):  # It was --help or --version.
            return int(command or 0)
        with terminal.announcing_compilation():
            command.run(arguments)
        sys.stdout.flush()
    except typer.TyperException as error:
        return _failed(error.format_message(), 2)
    except KeyboardInterrupt as interruption:
        terminal.warn(f"Interrupted. {interruption}".strip())
        return INTERRUPTED
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        _abandon_output()
        return 141
    except OSError as error:
        _abandon_output()
        place = f"{error.filename}: " if error.filename else ""
        return _failed(f"{place}{error.strerror or error}")
    except MemoryError:
        return _failed("out of memory; save the table as Parquet and use --stream, or fewer units")
    except (ValueError, TypeError) as error:
        return _failed(terminal.in_option_names(str(error)))
    return 0


def _failed(message: str, status: int = 1) -> int:
    terminal.warn("error: " + " ".join(message.splitlines()))
    return status


def _abandon_output() -> None:
    """Keep Python from failing again when it flushes a closed or full standard output at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
