"""What an experiment gives."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from downslope.data.notes import Notes
from downslope.evaluation.scores.wording import summarised
from downslope.report.run import Run
from downslope.workflow.answers import file_column, frame_of, prediction_columns, value_columns
from downslope.workflow.destinations import writing
from downslope.workflow.scoring import Scored
from downslope.workflow.transcript import Transcript


class ExperimentResult:
    """A fitted model, and how it did on rows that it had not seen. Print it for the whole account.

    model: the estimator, which after `refit` has learned from the held-out rows too
    metrics, baseline: the scores on the held-out rows, and those of always guessing alike
    verdict, against_baseline: what they amount to; and "better", "unclear" or "worse"
    split: which rows were held out, as its `kind`, `column` and `text`
    cross_validation: with `cv`, each metric's "mean" and "std" over the folds
    notes, warnings: what was seen in the data
    figures: all that `downslope train --json` prints, with NaN for its null
    """

    def __init__(
        self, model: Any, run: Run, unseen: Scored, files: list[Path], transcript: Transcript
    ) -> None:
        self.model, self.split, self.figures = model, run.split, transcript.figures
        self.metrics, self.baseline = run.assessment.metrics, run.assessment.baseline.metrics
        self.against_baseline, self.verdict = run.assessment.verdict
        self.cross_validation = self.figures.get("cross_validation")
        self.notes, self.warnings = transcript.said("Note"), transcript.said("Warning")
        self.details = run  # what the report is drawn from
        self._unseen, self._files, self._transcript = unseen, files, transcript

    @cached_property
    def predictions(self) -> pl.DataFrame:
        """The held-out rows, or with `cv` the out-of-fold ones, in the order of the data.

        Each has its `row` number, its true value, and the columns that `downslope predict` writes.
        """
        values, y, rows, *_ = self._unseen
        columns = [pl.Series("row", rows), *value_columns(y.target.name, y.target, y.values)]
        columns += file_column(self._files, rows) + prediction_columns(y.target, values)
        return frame_of(columns).sort("row")

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page about the run, which works offline."""
        from downslope.report.page import write_report

        # The rows that it shuffles are bound to hold things that training did not.
        with writing(Path(path)), Notes().gathering():
            write_report(Path(path), self.details, self._transcript.lines, self._transcript.call)

    def __str__(self) -> str:
        return "\n".join(f"{heading:<13} {text}" for heading, text in self._transcript.lines)

    def __repr__(self) -> str:
        text = "\nWarning: ".join([f"{summarised(self.metrics)}. {self.verdict}", *self.warnings])
        return f"<ExperimentResult for {self.details.target!r}: {text}>"
