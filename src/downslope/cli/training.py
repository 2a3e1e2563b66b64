"""`downslope train`."""

import math
import shlex
import time
from pathlib import Path
from typing import Any

import numpy as np

from downslope._checks import Array
from downslope.cli import streaming
from downslope.cli.arguments import ESTIMATOR_NAMES, Train, names
from downslope.cli.cross_validation import cross_validate
from downslope.cli.destinations import require_writable, unused, writing
from downslope.cli.models import predicted_values, save_model
from downslope.cli.problems import Problem, read_problem
from downslope.cli.targets import Target
from downslope.cli.terminal import Account, listed, shows_progress
from downslope.estimators import DivergedError, settings
from downslope.report.run import Run
from downslope.report.scores import described, metrics


def train(command: Train, arguments: list[str]) -> None:
    session = Training(command, arguments)
    read = streaming.streamed_problem if streaming.should_stream(command) else read_problem
    session.run(read(command, session.account))
    session.account.close()


class Training:
    """One run of the command. Options and outputs are checked before any data is read."""

    def __init__(self, command: Train, arguments: list[str]) -> None:
        self.command, self.account = command, Account(command.json)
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

    def run(self, problem: Problem) -> Run:
        command, account = self.command, self.account
        self._describe(problem)
        estimator = self._fit(problem, with_test=False)
        run = self._score(problem, estimator)
        if command.refit and problem.test:
            estimator = self._fit(problem, with_test=True)
            account.say("Refit", f"the model then learned from all {sum(problem.sizes()):,} rows")
        self._save(estimator, problem, self._path)
        account.say("Model", str(self._path), model=str(self._path))
        if command.cv:
            cross_validate(self._estimator(problem.target), problem, command, account)
        if command.report:
            from downslope.report.page import write_report

            with writing(command.report):
                write_report(command.report, run, account.lines, self._line)
            account.say("Report", str(command.report), report=str(command.report))
        for checkpoint in filter(None, self._checkpoints):
            checkpoint.unlink(missing_ok=True)
        return run

    def _describe(self, problem: Problem) -> None:
        target, (training, test) = problem.target, problem.sizes()
        classes = f" into {len(target.labels):,} classes: {listed(target.labels)}"
        other = "regression" if target.labels else "classification"
        doubt = target.classes.dtype.kind == "i" if target.labels else _whole(problem.training.y)
        self.account.say(
            "Target",
            f"{target.name}: {target.task}{classes * bool(target.labels)}"
            + f" (--task {other} overrides this)" * (doubt and not self.command.task),
            task=target.task,
            target=target.name,
            classes=target.labels or None,
        )
        self.account.say(
            "Rows",
            f"{training + test:,}: {training:,} to train on, {test:,} held out",
            rows=training + test,
            training_rows=training,
            test_rows=test,
        )
        if not test:
            self.account.warning("no rows are held out, so the scores are of rows it trained on")
        if self.command.resume and not Path(self.command.checkpoint or "").exists():
            self.account.note("there is no checkpoint yet, so training starts from the beginning")

    def _estimator(self, target: Target) -> Any:
        from downslope.estimators import MLPClassifier, MLPRegressor

        weights = self.command.class_weight
        if target.labels:
            return MLPClassifier(**self._parameters, class_weight=_class_weights(weights, target))
        if weights:
            raise ValueError(f"--class-weight is for classes, but {target.name!r} holds numbers")
        return MLPRegressor(**self._parameters)

    def _fit(self, problem: Problem, *, with_test: bool) -> Any:
        estimator, started = self._estimator(problem.target), time.perf_counter()
        checkpoint = self._checkpoints[with_test]
        estimator.set_params(verbose=shows_progress(), checkpoint=checkpoint)
        try:
            problem.fit(estimator, with_test=with_test)
        except DivergedError as error:
            self.account.close(status="diverged", message=str(error), metrics={})
            raise ValueError(f"training diverged, so no model was saved. {error}") from None
        except KeyboardInterrupt:
            kept = "Nothing was saved, since training had not begun."
            if hasattr(estimator, "model_"):
                path = unused(self._path.with_stem(f"{self._path.stem}.interrupted"))
                self._save(estimator, problem, path)
                kept, self.account.record["model"] = f"The model so far is in {path}.", str(path)
            self.account.close(status="interrupted", metrics={})
            raise KeyboardInterrupt(kept + " Add --resume to go on." * bool(checkpoint)) from None
        self.account.record.setdefault("seconds", time.perf_counter() - started)
        return estimator

    def _score(self, problem: Problem, estimator: Any) -> Run:
        account, history, rows = self.account, estimator.history_, problem.scored_rows()
        members = estimator.model_.members
        recipe, threads = members[0].recipe, self.command.threads
        layers = ", ".join(map(str, recipe.hidden_layer_sizes)) or "none"
        account.say(
            "Networks",
            f"{len(members)} × hidden layers {layers} ({recipe.activation});"
            f" {recipe.solver} at rate {recipe.learning_rate_init / members[0].slowdown:.3g},"
            f" batches of {recipe.batch_size}",
        )
        account.say(
            "Training",
            f"{history.status} after {history.epochs} epochs in {account.record['seconds']:.1f} s;"
            f" kept epoch {estimator.best_epoch_}",
            status=history.status,
            epochs=history.epochs,
        )
        values = predicted_values(estimator.model_, rows.X, threads)
        trivial = problem.trivial_prediction()
        run = Run(
            source=self.command.data,
            target=problem.target.name,
            labels=problem.target.labels,
            X=rows.X,
            y=rows.y,
            row_numbers=rows.row_numbers,
            values=values,
            predict=lambda X: predicted_values(estimator.model_, X, threads),
            metrics=metrics(values, rows.y, bool(problem.target.labels)),
            baseline=metrics(trivial[None], rows.y, bool(problem.target.labels)),
            history=history,
            held_out=problem.test is not None,
            item_shape=problem.item_shape,
        )
        for line in described(run.metrics, run.baseline):
            account.say(*line, metrics=run.metrics, baseline=run.baseline)
        findings = [str(finding) for finding in history.findings]
        account.say("Verdict", run.verdict, verdict=run.verdict, findings=findings)
        for finding in findings or ["the loss curves show nothing wrong"]:
            account.say("Diagnosis", finding)
        return run

    def _save(self, estimator: Any, problem: Problem, path: Path) -> None:
        save_model(estimator, path, problem.target, problem.table, problem.trivial_prediction())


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
        try:
            weights[target.index_of([label.strip()])[0]] = float(weight)
        except ValueError:
            weights[-1] = 0
        if -1 in weights:
            raise ValueError(
                f"--class-weight must be balanced, or pairs such as {target.labels[0]}=5, not"
                f" {pair!r}; the classes are {listed(target.labels)}"
            )
    return weights
