"""What a run has to say, as sentences and as figures."""

from collections.abc import Iterable
from typing import Any


class Transcript:
    """It only records. The command line's subclass also prints each line as it comes."""

    shows_progress = False

    def __init__(self, call: str = "") -> None:
        self.call = call  # how the run was asked for, which the report shows
        self.lines: list[tuple[str, str]] = []  # headings and sentences
        self.figures: dict[str, Any] = {}  # as `--json` prints them

    def say(self, heading: str, text: str, **figures: Any) -> None:
        self.lines.append((heading, text))
        self.figures |= figures

    def show(self, table: str, **figures: Any) -> None:
        """Several lines, under no heading."""
        self.lines.append(("", table))
        self.figures |= figures

    def note(self, *sentences: str) -> None:
        for sentence in sentences:
            self.say("Note", sentence)

    def said(self, heading: str) -> list[str]:
        return [text for other, text in self.lines if other == heading]

    def progress(self, results: Iterable[Any], description: str, count: int) -> Iterable[Any]:
        return results

    def close(self, **figures: Any) -> None:
        """The run has ended, though it may have diverged or been interrupted."""
        self.figures |= {"notes": self.said("Note"), "warnings": self.said("Warning")} | figures
