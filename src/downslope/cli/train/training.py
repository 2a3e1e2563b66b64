"""`downslope train`."""

import math
import shlex
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.cli.arguments import ESTIMATOR_NAMES, Train, names
from downslope.cli.destinations import require_writable, unused, writing
from downslope.cli.terminal import Transcript, shows_progress
from downslope.cli.train.cross_validation import cross_validate, score_unseen
from downslope.cli.train.datasets import TrainingData
from downslope.cli.train.images import read_examples
from downslope.cli.train.streaming import should_stream, streamed_dataset
from downslope.data.names import listed
from downslope.data.notes import Notes
from downslope.data.spelling.words import class_positions
from downslope.data.targets import Target
from downslope.data.wild_targets import WILD_NOTE
from downslope.estimators import DivergedError, settings
from downslope.estimators.defaults.images import ImageRecipe
from downslope.evaluation.scores.assessment import Assessment
from downslope.evaluation.scores.metrics import Scorecard, interval_metrics
from downslope.report.run import Run

_COVERAGES = (0.8, 0.95)  # of the intervals that are tried on the held-out rows


def train(command: Train, arguments: list[str]) -> None:
    session = Training(command, arguments)
    read = streamed_dataset if should_stream(command) else read_examples
    session.run(read(command, session.transcript))
    session.transcript.close()


class Training:
    """One run of the command. Options and outputs are checked before any data is read."""

    def __init__(self, command: Train, arguments: list[str]) -> None:
        self.command, self.transcript = command, Transcript(command.json)
        self._line = shlex.join(["downslope", *arguments])
        self._parameters = _parameters(command)
        stem = "" if command.data == "-" else Path(command.data).resolve().name.partition(".")[0]
        self._path = command.model or unused(Path(f"{stem or 'model'}.downslope"))
        first = command.checkpoint
        second = first.with_name(f"{first.name}.refit") if first and command.refit else None
        self._checkpoints = first, second
        outputs = {"--model": self._path, "--report": command.report, "--checkpoint": first}
        require_writable(outputs | {"--refit": second}, [command.data, command.test])
        if command.resume and not first:
            raise ValueError("--resume needs --checkpoint FILE")
        if first and first.exists() and not command.resume:
            raise ValueError(f"{first} exists; add --resume to go on from it, or delete it")

    def run(self, dataset: TrainingData) -> Run:
        # Held-out and shuffled rows are bound to hold things that training did not.
        with Notes().gathering():
            return self._run(dataset)

    def _run(self, dataset: TrainingData) -> Run:
        command, transcript = self.command, self.transcript
        self._describe(dataset)
        estimator = self._fit(dataset, with_test=False)
        run = self._score(dataset, estimator)
        if command.refit and dataset.test:
            estimator = self._fit(dataset, with_test=True)
            transcript.say(
                "Refit", f"the model then learned from all {sum(dataset.sizes()):,} rows"
            )
        self._save(estimator, dataset, self._path)
        transcript.say("Model", str(self._path), model=str(self._path))
        if command.cv:
            cross_validate(self._estimator(dataset), dataset, command, transcript)
        if command.report:
            from downslope.report.page import write_report

            with writing(command.report):
                write_report(command.report, run, transcript.lines, self._line)
            transcript.say("Report", str(command.report), report=str(command.report))
        for checkpoint in filter(None, self._checkpoints):
            checkpoint.unlink(missing_ok=True)
        return run

    def _describe(self, dataset: TrainingData) -> None:
        target, (training, test) = dataset.target, dataset.sizes()
        classes = f" into {len(target.labels):,} classes: {listed(target.labels)}"
        other = "regression" if target.labels else "classification"
        doubt = target.classes.dtype.kind == "i" if target.labels else _whole(dataset.training.y)
        self.transcript.say(
            "Target",
            f"{target.name}: {target.task}{classes * bool(target.labels)}"
            + f" (--task {other} overrides this)" * (doubt and not self.command.task),
            task=target.task,
            target=target.name,
            classes=target.labels or None,
        )
        self.transcript.say(
            "Rows",
            f"{training + test:,}: {training:,} to train on, {test:,} held out",
            rows=training + test,
            training_rows=training,
            test_rows=test,
        )
        split = dataset.split
        self.transcript.say("Split", split.text, split=asdict(split))
        if not test:
            self.transcript.warning("no rows are held out, so the scores are of rows it trained on")
        if self.command.resume and not Path(self.command.checkpoint or "").exists():
            self.transcript.note(
                "there is no checkpoint yet, so training starts from the beginning"
            )

    def _estimator(self, dataset: TrainingData) -> Any:
        from downslope.estimators import ImageClassifier, MLPClassifier, MLPRegressor

        command, target, weights = self.command, dataset.target, self.command.class_weight
        is_dense = command.layers is not None or command.gradient == "numerical"
        if dataset.encoder and target.labels and not is_dense:
            return ImageClassifier(
                **self._parameters,
                class_weight=_class_weights(weights, target),
                image_shape=dataset.item_shape,
                flip="auto" if command.flip is None else command.flip,
            )
        if command.flip:
            raise ValueError("--flip is for classifying images, and without --layers")
        if target.labels:
            return MLPClassifier(**self._parameters, class_weight=_class_weights(weights, target))
        if weights:
            raise ValueError(f"--class-weight is for classes, but {target.name!r} holds numbers")
        return MLPRegressor(**self._parameters)

    def _fit(self, dataset: TrainingData, *, with_test: bool) -> Any:
        estimator, started = self._estimator(dataset), time.perf_counter()
        checkpoint = self._checkpoints[with_test]
        estimator.set_params(verbose=shows_progress(), checkpoint=checkpoint)
        try:
            with (notes := Notes()).gathering():
                dataset.fit(estimator, with_test=with_test)
        except DivergedError as error:
            self.transcript.close(status="diverged", message=str(error), metrics={})
            raise ValueError(f"training diverged, so no model was saved. {error}") from None
        except KeyboardInterrupt:
            kept = "Nothing was saved, since training had not begun."
            if hasattr(estimator, "model_"):
                path = unused(self._path.with_stem(f"{self._path.stem}.interrupted"))
                self._save(estimator, dataset, path)
                kept, self.transcript.record["model"] = f"The model so far is in {path}.", str(path)
            self.transcript.close(status="interrupted", metrics={})
            raise KeyboardInterrupt(kept + " Add --resume to go on." * bool(checkpoint)) from None
        for sentence in notes.sentences():
            if sentence.startswith(WILD_NOTE):
                self.transcript.warning(sentence)
        self.transcript.record.setdefault("seconds", time.perf_counter() - started)
        return estimator

    def _score(self, dataset: TrainingData, estimator: Any) -> Run:
        transcript, history, rows = self.transcript, estimator.history_, dataset.scored_rows()
        members = estimator.model_.members
        recipe, threads = members[0].recipe, self.command.threads
        layers = ", ".join(map(str, recipe.hidden_layer_sizes)) or "none"
        convolutions = ""
        if isinstance(recipe, ImageRecipe):
            convolutions = f"convolutions of {', '.join(map(str, recipe.filters))} filters, then "
            shifts = f"shifts of up to {recipe.shift} px" if recipe.shift else "no shifts"
            flips = "flips from left to right" if recipe.flip else "no flips"
            transcript.say("Augment", f"{shifts}; {flips}", shift=recipe.shift, flip=recipe.flip)
        transcript.say(
            "Networks",
            f"{len(members)} × {convolutions}hidden layers {layers} ({recipe.activation});"
            f" {recipe.solver} at rate {recipe.learning_rate_init / members[0].slowdown:.3g},"
            f" batches of {recipe.batch_size}",
        )
        transcript.say(
            "Training",
            f"{history.status} after {history.epochs} epochs in"
            f" {transcript.record['seconds']:.1f} s; kept epoch {estimator.best_epoch_}",
            status=history.status,
            epochs=history.epochs,
        )
        with (notes := Notes()).gathering():
            values = estimator.model_.predict_proba(rows.X, threads)
        if self.command.test:
            transcript.note(*(f"{self.command.test}: {note}" for note in notes.sentences()))
        model, target = estimator.model_, dataset.target
        intervals = [
            interval_metrics(rows.y, model.predict_interval(rows.X, coverage, threads), coverage)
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
            score_unseen(self._estimator(dataset), dataset, self.command.seed, transcript)
        for finding in findings or ["the loss curves show nothing wrong"]:
            transcript.say("Diagnosis", finding)

        def explain(X: Any, label: int | None) -> Any:
            output = None if label is None else model.classes.tolist()[label]
            return model.explain(X, output, threads=threads)

        return Run(
            source=self.command.data,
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
        target = dataset.target
        if dataset.encoder:  # The saved model takes images as the data had them.
            model = replace(estimator.model_, encoder=dataset.encoder)
            estimator = estimator.from_model(model, estimator.get_params())
        estimator.model_.encoder.record_target(
            target.name, target.labels, dataset.trivial_prediction()
        )
        with writing(path):
            estimator.set_params(verbose=False).save(path)


def _whole(y: Array) -> bool:
    return bool((y[:1000] % 1 == 0).all()) and len(np.unique(y[:1000])) <= 100


def _parameters(command: Train) -> dict[str, Any]:
    given = {name: getattr(command, option) for option, name in ESTIMATOR_NAMES.items()}
    parameters = {name: value for name, value in given.items() if value is not None}
    if command.layers is not None:
        try:
            sizes = tuple(map(int, command.layers.replace(",", " ").split()))
        except ValueError:
            raise ValueError(
                f"--layers must be whole numbers, such as 128,64, not {command.layers!r}"
            ) from None
        parameters["hidden_layer_sizes"] = () if sizes == (0,) else sizes
    if command.loss:
        parameters["loss"] = command.loss.replace("-", "_")
        settings.loss_for("classes", parameters["loss"])
    if math.isnan(command.test_fraction):
        raise ValueError("--test-fraction must be a number from 0 to 0.9")
    settings.chosen(parameters)
    return parameters


def _class_weights(given: str | None, target: Target) -> Any:
    if given in (None, "balanced"):
        return given
    weights = {}
    for pair in names([str(given)]):
        label, _, weight = pair.rpartition("=")
        position = class_positions([label.strip()], target.labels)[0]
        try:
            weights[target.classes.tolist()[position]] = float(weight)
        except ValueError:
            position = -1
        if position < 0:
            raise ValueError(
                f"--class-weight must be balanced, or pairs such as {target.labels[0]}=5, not"
                f" {pair!r}; the classes are {listed(target.labels)}"
            )
    return weights
