"""What goes to standard output and standard error."""

import dis
import functools
import io
import json
import math
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from downslope._compiled.deferred import before_compiling
from downslope.cli.arguments import ESTIMATOR_NAMES, Deciding, Export, Train

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SETTINGS = {field.name for field in (*fields(Train), *fields(Deciding), *fields(Export))}


def use_utf8() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")


def _inert(text: str) -> str:
    """Cells and headers are other people's text, and must not drive the terminal."""
    return _CONTROLS.sub("�", text)


def warn(text: str) -> None:
    print(_inert(text), file=sys.stderr, flush=True)


def shows_progress() -> bool:
    return sys.stderr.isatty()


def is_refusal(error: BaseException) -> bool:
    """Whether an error is one of our own checks of the input, and not something that went wrong.

    NumPy and Python raise the same types, so what tells is a `raise` statement in this package.
    """
    place = error.__traceback__
    while place and place.tb_next:
        place = place.tb_next
    if place is None or not isinstance(error, ValueError | TypeError | RuntimeError):
        return False
    ours = place.tb_frame.f_globals.get("__name__", "").startswith("downslope.")
    return ours and dis.opname[place.tb_frame.f_code.co_code[place.tb_lasti]] == "RAISE_VARARGS"


def in_option_names(message: str) -> str:
    """Reword what the library says of a setting or a parameter as being about its option."""
    message = re.sub(
        r"`(\w+)`", lambda m: "--" + m[1].replace("_", "-") if m[1] in _SETTINGS else m[0], message
    )
    name, _, rest = message.partition(" ")
    options = {parameter: option for option, parameter in ESTIMATOR_NAMES.items()}
    options["coverage"] = "interval"
    if name in options and rest.startswith("must"):
        return f"--{options[name].replace('_', '-')} {rest}"
    return message


class Transcript:
    """A command's findings: printed as they come, or with --json as one object at the end."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self.lines: list[tuple[str, str]] = []
        self.record: dict[str, Any] = {"notes": [], "warnings": []}

    def say(self, heading: str, text: str, **figures: Any) -> None:
        self.lines.append((heading, text))
        self.record |= figures
        if not self._as_json:
            print(_inert(f"{heading:<13} {text}"), flush=True)

    def note(self, *sentences: str) -> None:
        for sentence in map(in_option_names, sentences):
            self.record["notes"].append(sentence)
            self.say("Note", sentence)

    def warning(self, sentence: str) -> None:
        sentence = in_option_names(sentence)
        self.record["warnings"].append(sentence)
        self.say("Warning", sentence)

    def close(self, **figures: Any) -> None:
        if self._as_json:
            print(json.dumps(_finite(self.record | figures), allow_nan=False))


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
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
