"""Run one command, and turn its errors into messages and exit statuses."""

import atexit
import gc
import os
import shlex
import sys
import traceback
from collections.abc import Sequence

import typer

from downslope.cli.commands import app
from downslope.cli.terminal import announcing_compilation, in_option_names, in_utf8, warn

INTERRUPTED, BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE
BUG = 70  # EX_SOFTWARE in sysexits.h


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Errors become one line on standard error.

    Given `arguments`, it is a guest in the caller's process, and leaves every setting as it was.
    """
    if arguments is None:
        # Searching the libraries' objects for cycles, as they load and again at exit, would take a
        # quarter of a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        atexit.register(_abandon_output)
    with in_utf8(sys.stdout), in_utf8(sys.stderr), announcing_compilation():
        return _run(list(sys.argv[1:] if arguments is None else arguments) or ["--help"])


def _run(arguments: list[str]) -> int:
    try:
        call = app(arguments, prog_name="downslope", standalone_mode=False)
        if not callable(call):  # It was --help or --version.
            return int(call or 0)
        call(shlex.join(["downslope", *arguments]))
        sys.stdout.flush()
    except typer.TyperException as error:
        where = getattr(getattr(error, "ctx", None), "command_path", "downslope")
        return _failed(f"{error.format_message()} (see {where} --help)", 2)
    except KeyboardInterrupt as interruption:
        warn(in_option_names(f"Interrupted. {interruption}".strip()))
        return INTERRUPTED
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        return BROKEN_PIPE
    except Exception as error:
        if "--debug" in arguments:
            traceback.print_exc()
        return _reported(error)
    return 0


def _reported(error: Exception) -> int:
    from downslope._checks import InputError  # It loads NumPy, which --help does without.

    if isinstance(error, InputError):
        return _failed(in_option_names(str(error)))
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return _failed(f"{place}{error.strerror or error}")
    if isinstance(error, MemoryError):
        return _failed("out of memory; save the table as Parquet and use --stream, or fewer units")
    return _failed(
        f"this is a bug in Downslope, not a fault in your input ({type(error).__name__}: {error});"
        " please report it, with the traceback that --debug shows",
        BUG,
    )


def _failed(message: str, status: int = 1) -> int:
    warn("error: " + " ".join(message.splitlines()))
    return status


def _abandon_output() -> None:
    """Keep Python from failing again when it flushes a closed or full standard output at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
