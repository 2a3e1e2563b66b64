"""What goes to standard output and standard error."""

import functools
import io
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields
from typing import Any

from downslope._compiled.deferred import before_compiling
from downslope.workflow.options import Evaluating, Fitting, Predicting, Training
from downslope.workflow.transcript import Transcript

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_GROUPS = Training, Evaluating, Predicting, Fitting
_OPTIONS = {field.name for group in _GROUPS for field in fields(group)}
_OPTIONS |= {"known_text_only", "picture", "output"}


@contextmanager
def in_utf8(stream: object) -> Iterator[None]:
    """Whatever the locale says, until the command ends."""
    if not isinstance(stream, io.TextIOWrapper):
        yield
        return
    encoding, errors = stream.encoding, stream.errors
    stream.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        yield
    finally:
        with suppress(OSError):  # It flushes first, and the reader may have gone.
            stream.reconfigure(encoding=encoding, errors=errors)


def _inert(text: str) -> str:
    """Cells and headers are other people's text, and must not drive the terminal."""
    return _CONTROLS.sub("�", text)


def warn(text: str) -> None:
    print(_inert(text), file=sys.stderr, flush=True)


def in_option_names(message: str) -> str:
    """Reword the settings that the library names in backquotes as options."""
    return re.sub(
        r"`(\w+)`", lambda m: "--" + m[1].replace("_", "-") if m[1] in _OPTIONS else m[0], message
    )


class Printer(Transcript):
    """Prints a command's findings as they come, or with --json as one object at the end."""

    def __init__(self, call: str, as_json: bool) -> None:
        super().__init__(call)
        self._as_json, self.shows_progress = as_json, sys.stderr.isatty()

    def say(self, heading: str, text: str, **figures: Any) -> None:
        super().say(heading, text := in_option_names(text), **figures)
        if not self._as_json:
            print(_inert(f"{heading:<13} {text}"), flush=True)

    def show(self, table: str, **figures: Any) -> None:
        super().show(table, **figures)
        if not self._as_json:
            print(_inert(f"\n{table}\n"), flush=True)

    def progress(self, results: Iterable[Any], description: str, count: int) -> Iterable[Any]:
        from rich.console import Console
        from rich.progress import track

        console = Console(stderr=True)
        return (
            track(results, description, count, console=console) if self.shows_progress else results
        )

    def close(self, **figures: Any) -> None:
        super().close(**figures)
        if self._as_json:
            print(json.dumps(_finite(self.figures), allow_nan=False))


def _finite(value: Any) -> Any:
    """JSON has no arrays, NaN or infinity."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def announcing_compilation() -> Iterator[None]:
    @functools.cache
    def announce_once() -> None:
        warn("Compiling for this machine. This takes some seconds; later runs reuse it.")

    before_compiling.append(announce_once)
    try:
        yield
    finally:
        before_compiling.remove(announce_once)
