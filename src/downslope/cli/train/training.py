"""`downslope train`."""

import math
import shlex
import time
from pathlib import Path
from typing import Any

from downslope._checks import InputError
from downslope.cli.arguments import Train
from downslope.cli.destinations import require_writable, unused, writing
from downslope.cli.terminal import Transcript, shows_progress
from downslope.cli.train.cross_validation import cross_validate, score_unseen
from downslope.cli.train.datasets import TrainingData
from downslope.cli.train.images import read_examples
from downslope.cli.train.options import checked_parameters, estimator_for
from downslope.cli.train.streaming import should_stream, streamed_dataset
from downslope.cli.train.summary import describe_networks, describe_task, describe_training
from downslope.data.notes import Notes
from downslope.data.outliers import OUTLIER_NOTE
from downslope.estimators import DivergedError
from downslope.evaluation.scores.assessment import Assessment
from downslope.evaluation.scores.metrics import Scorecard, interval_metrics
from downslope.report.run import Run

_COVERAGES = (0.8, 0.95)  # of the intervals that are tried on the held-out rows


def train(command: Train, arguments: list[str]) -> None:
    training = Training(command, arguments)
    read = streamed_dataset if should_stream(command) else read_examples
    training.run(read(command, training.transcript))
    training.transcript.close()


class Training:
    """One run of the command. Options and outputs are checked before any data is read."""

    def __init__(self, command: Train, arguments: list[str]) -> None:
        self.command, self.transcript = command, Transcript(command.json)
        self._line = shlex.join(["downslope", *arguments])
        checked_parameters(command)
        if math.isnan(command.test_fraction):
            raise InputError("--test-fraction must be a number from 0 to 0.9")
        stem = "" if command.data == "-" else Path(command.data).resolve().name.partition(".")[0]
        self._path = command.model or unused(Path(f"{stem or 'model'}.downslope"))
        first = command.checkpoint
        second = first.with_name(f"{first.name}.refit") if first and command.refit else None
        self._checkpoints = first, second  # of the run that is scored, and of the one on all rows
        outputs = {"--model": self._path, "--report": command.report, "--checkpoint": first}
        require_writable(outputs | {"--refit": second}, [command.data, command.test])
        if command.resume and not first:
            raise InputError("--resume needs --checkpoint FILE")
        if first and first.exists() and not command.resume:
            raise InputError(f"{first} exists; add --resume to go on from it, or delete it")

    def run(self, dataset: TrainingData) -> Run:
        # Held-out and shuffled rows are bound to hold things that training did not.
        with Notes().gathering():
            return self._run(dataset)

    def _run(self, dataset: TrainingData) -> Run:
        command, transcript = self.command, self.transcript
        describe_task(dataset, command, transcript)
        if command.resume and command.checkpoint and not command.checkpoint.exists():
            transcript.note("there is no checkpoint yet, so training starts from the beginning")
        estimator = self._fit(dataset, with_test=False)
        describe_networks(estimator.model_.members, transcript)
        describe_training(estimator.model_.members, estimator.history_, transcript)
        run = self._score(dataset, estimator)
        if command.refit and dataset.test:
            estimator = self._fit(dataset, with_test=True)
            transcript.say(
                "Refit", f"the model then learned from all {sum(dataset.sizes()):,} rows"
            )
        self._save(estimator, dataset, self._path)
        transcript.say("Model", str(self._path), model=str(self._path))
        if command.cv:
            cross_validate(dataset, command, transcript)
        if command.report:
            from downslope.report.page import write_report

            with writing(command.report):
                write_report(command.report, run, transcript.lines, self._line)
            transcript.say("Report", str(command.report), report=str(command.report))
        for checkpoint in filter(None, self._checkpoints):
            checkpoint.unlink(missing_ok=True)
        return run

    def _fit(self, dataset: TrainingData, *, with_test: bool) -> Any:
        estimator, started = estimator_for(self.command, dataset), time.perf_counter()
        checkpoint = self._checkpoints[with_test]
        estimator.set_params(verbose=shows_progress(), checkpoint=checkpoint)
        try:
            with (notes := Notes()).gathering():
                dataset.fit(estimator, with_test=with_test)
        except DivergedError as error:
            self.transcript.close(status="diverged", message=str(error), metrics={})
            raise InputError(f"no model was saved. {error}") from None
        except KeyboardInterrupt:
            kept = "Nothing was saved, since training had not begun."
            if hasattr(estimator, "model_"):
                path = unused(self._path.with_stem(f"{self._path.stem}.interrupted"))
                self._save(estimator, dataset, path)
                kept, self.transcript.record["model"] = f"The model so far is in {path}.", str(path)
            self.transcript.close(status="interrupted", metrics={})
            raise KeyboardInterrupt(kept + " Add --resume to go on." * bool(checkpoint)) from None
        for sentence in notes.sentences():
            if sentence.startswith(OUTLIER_NOTE):
                self.transcript.warning(sentence)
        self.transcript.record.setdefault("seconds", time.perf_counter() - started)
        return estimator

    def _score(self, dataset: TrainingData, estimator: Any) -> Run:
        command, transcript, threads = self.command, self.transcript, self.command.threads
        model, history = estimator.model_, estimator.history_
        target, rows = dataset.target, dataset.scored_rows()
        with (notes := Notes()).gathering():
            X = model.rows(rows.X)
        values = model.predict_proba(X, threads)
        if command.test:
            transcript.note(*(f"{command.test}: {note}" for note in notes.sentences()))
        intervals = [
            interval_metrics(rows.y, model.predict_interval(X, coverage, threads, values), coverage)
            for coverage in (_COVERAGES if model.intervals and dataset.test else ())
        ]
        card = Scorecard(values, rows.y, target.labels, dataset.positive)
        assessment = Assessment(
            card, dataset.trivial_prediction(), dataset.split.kind_of_rows, intervals
        )
        for line in assessment.lines():
            transcript.say(*line)
        findings = [str(finding) for finding in history.findings]
        transcript.record |= assessment.figures() | {"findings": findings}
        if dataset.rule.also_unseen and dataset.test:
            score_unseen(dataset, command, transcript)
        for finding in findings or ["the loss curves show nothing wrong"]:
            transcript.say("Diagnosis", finding)

        def explain(X: Any, label: int | None) -> Any:
            output = None if label is None else model.classes.tolist()[label]
            return model.explain(X, output, threads=threads)

        return Run(
            source=command.data,
            target=target.name,
            X=rows.X,
            row_numbers=rows.row_numbers,
            assessment=assessment,
            split=dataset.split,
            predict=lambda X: model.predict_proba(X, threads),
            explain=explain if model.background else None,
            history=history,
            item_shape=dataset.item_shape,
            files=dataset.files,
        )

    def _save(self, estimator: Any, dataset: TrainingData, path: Path) -> None:
        with writing(path):
            estimator.set_params(verbose=False).save(path)
