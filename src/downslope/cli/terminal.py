"""What goes to standard output and standard error."""

import io
import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from downslope.cli.arguments import ESTIMATOR_NAMES

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_LISTED = 40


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


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more


def in_option_names(message: str) -> str:
    """Reword an estimator's complaint about a parameter as one about its option."""
    name, _, rest = message.partition(" ")
    options = {parameter: option for option, parameter in ESTIMATOR_NAMES.items()}
    if name in options and rest.startswith("must"):
        return f"--{options[name].replace('_', '-')} {rest}"
    return message


class Account:
    """A command's findings: printed as they come, or with --json as one object at the end."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self.lines: list[tuple[str, str]] = []
        self.record: dict[str, Any] = {"notes": [], "warnings": []}

    def say(self, heading: str, text: str, **fields: Any) -> None:
        self.lines.append((heading, text))
        self.record |= fields
        if not self._as_json:
            print(_inert(f"{heading:<13} {text}"), flush=True)

    def note(self, *sentences: str) -> None:
        for sentence in sentences:
            self.record["notes"].append(sentence)
            self.say("Note", sentence)

    def warning(self, sentence: str) -> None:
        self.record["warnings"].append(sentence)
        self.say("Warning", sentence)

    def close(self, **fields: Any) -> None:
        if self._as_json:
            print(json.dumps(_finite(self.record | fields), allow_nan=False))


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and value - value != 0 else value


@contextmanager
def announcing_compilation() -> Iterator[None]:
    from numba.core import event

    class Notice(event.Listener):  # type: ignore[misc]
        given = False

        def on_start(self, _: object) -> None:
            if not self.given:
                self.given = True
                warn("Compiling for this machine. This takes some seconds; later runs reuse it.")

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Notice()):
        yield
