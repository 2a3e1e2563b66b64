"""Run one command, and turn its errors into messages and exit statuses."""

import atexit
import contextlib
import gc
import os
import sys
import traceback
from collections.abc import Sequence

import typer

from downslope.cli.app import app
from downslope.cli.arguments import Command, Demo, Evaluate, Export, Predict, Train
from downslope.cli.terminal import (
    announcing_compilation,
    in_option_names,
    is_refusal,
    use_utf8,
    warn,
)

INTERRUPTED, BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE
BUG = 70  # EX_SOFTWARE in sysexits.h


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Errors become one line on standard error."""
    use_utf8()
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
        with announcing_compilation():
            _run(command, arguments)
        sys.stdout.flush()
    except typer.TyperException as error:
        where = getattr(getattr(error, "ctx", None), "command_path", "downslope")
        return _failed(f"{error.format_message()} (see {where} --help)", 2)
    except KeyboardInterrupt as interruption:
        warn(f"Interrupted. {interruption}".strip())
        return INTERRUPTED
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        _abandon_output()
        return BROKEN_PIPE
    except Exception as error:
        if "--debug" in arguments:
            traceback.print_exc()
        return _reported(error)
    return 0


def _run(command: Command, arguments: list[str]) -> None:
    """Each command loads only what it uses."""
    if isinstance(command, Train):
        from downslope.cli.train.training import train

        train(command, arguments)
    elif isinstance(command, Demo):
        from downslope.cli.train.demo import demo

        demo(command, arguments)
    elif isinstance(command, Evaluate):
        from downslope.cli.evaluating import evaluate

        evaluate(command)
    elif isinstance(command, Predict):
        from downslope.cli.predicting import predict

        predict(command)
    elif isinstance(command, Export):
        from downslope.cli.exporting import export

        export(command)


def _reported(error: Exception) -> int:
    if isinstance(error, OSError):
        _abandon_output()
        place = f"{error.filename}: " if error.filename else ""
        return _failed(f"{place}{error.strerror or error}")
    if isinstance(error, MemoryError):
        return _failed("out of memory; save the table as Parquet and use --stream, or fewer units")
    if is_refusal(error):
        return _failed(in_option_names(str(error)))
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
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
