"""Read, split, fit and score: `experiment`, and `downslope train`."""

import difflib
import inspect
import os
import time
from pathlib import Path
from typing import Any

from downslope._checks import InputError, InputTypeError
from downslope.data.images.encoding import Images
from downslope.data.images.folders import as_text
from downslope.data.notes import Notes
from downslope.data.outliers import OUTLIER_NOTE
from downslope.estimators import DivergedError
from downslope.estimators.model import Model
from downslope.report.run import Run
from downslope.workflow.cross_validation import cross_validate, score_unseen
from downslope.workflow.datasets import Dataset, read_dataset
from downslope.workflow.destinations import require_writable, unused, writing
from downslope.workflow.estimator import checked_parameters, estimator_for, naming_options
from downslope.workflow.options import Training, choices_of, options_of
from downslope.workflow.results import ExperimentResult
from downslope.workflow.scoring import Scored, assess, scored_by
from downslope.workflow.summary import (
    describe_backbone,
    describe_networks,
    describe_task,
    describe_training,
)
from downslope.workflow.transcript import Transcript

_COVERAGES = (0.8, 0.95)  # of the intervals that are tried on the held-out rows


def experiment(data: Any, target: str | None = None, **options: Any) -> ExperimentResult:
    """Train a model and score it on rows that it has not seen, as `downslope train` does.

    `data` and `test` are each a path, or a frame or dicts of any library. Nothing is printed, and
    no file is written unless `model`, `report` or `checkpoint` names one. A leak or an outlier also
    gives a `DataWarning`. The options are the command's, with Python's values, as in
    `drop=["notes"]`, `layers=(128, 64)` and `class_weight={"yes": 5}`:
    """
    known = [name for name, *_ in options_of(Training)]
    for name in options.keys() - known:
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"did you mean {close[0]!r}?" if close else "help(ds.experiment) lists them"
        raise InputTypeError(f"experiment has no option {name!r}; {hint}")
    given = {"data": data, "target": target, **options}
    call = ", ".join(f"{name}={_shown(name, value)}" for name, value in given.items())
    # `ImageClassifier` takes None or a path, for which the option has text.
    if isinstance(backbone := options.get("backbone", "auto"), os.PathLike | None):
        options["backbone"] = "none" if backbone is None else os.fspath(backbone)
    transcript = Transcript(f"ds.experiment({call})")
    result = run_experiment(data, Training(target=target, **options), transcript)
    transcript.close()
    warnings = Notes()
    for sentence in result.warnings:
        warnings.add(sentence)
    warnings.warn()
    return result


def _shown(name: str, value: object) -> str:
    is_table = name in ("data", "test") and not isinstance(value, str | Path | None)
    return f"<{type(value).__name__}>" if is_table else repr(value)


def _document(function: Any) -> None:
    """Show each option in the function's signature and help."""
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())[:-1]
    function.__doc__ = inspect.cleandoc(function.__doc__ or "") + "\n"
    for name, kind, about, default in options_of(Training):
        choices = f" One of {choices_of(kind)}." if choices_of(kind) else ""
        function.__doc__ += f"\n{name}: {about.text}{choices}"
        if name not in signature.parameters:
            keyword = inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(name, keyword, default=default))
    function.__signature__ = signature.replace(parameters=parameters)


_document(experiment)


def run_experiment(data: Any, options: Training, transcript: Transcript) -> ExperimentResult:
    # Held-out rows are bound to hold things that training did not, which is no cause to warn.
    with naming_options(), Notes().gathering():
        first, second = _checked_checkpoints(data, options)
        dataset = read_dataset(data, options, transcript)
        describe_task(dataset, options, transcript)
        if options.resume and first and not first.exists():
            transcript.note("there is no checkpoint yet, so training starts from the beginning")
        estimator = _fitted(dataset, options, transcript, first, with_test=False)
        describe_backbone(dataset, estimator.model_, transcript)
        describe_networks(estimator.model_.members, transcript)
        describe_training(estimator.model_.members, estimator.history_, transcript)
        run, unseen = _score(dataset, estimator, options, transcript)
        if options.refit and dataset.test:
            estimator = _fitted(dataset, options, transcript, second, with_test=True)
            transcript.say("Refit", f"the model then learned from all {dataset.rows:,} rows")
        if options.model:
            _save(estimator, options.model, transcript)
            transcript.say("Model", str(options.model))
        if options.cv:
            unseen = cross_validate(dataset, run.card.positive, options, transcript)
    files = dataset.files if options.cv else dataset.scored_files
    result = ExperimentResult(estimator, run, unseen, files, transcript)
    if options.report:
        result.report(options.report)
        transcript.say("Report", str(options.report), report=str(options.report))
    for checkpoint in filter(None, (first, second)):
        checkpoint.unlink(missing_ok=True)
    return result


def _checked_checkpoints(data: Any, options: Training) -> tuple[Path | None, Path | None]:
    """Check options and outputs before any work. Return the checkpoints of the fit and refit."""
    checked_parameters(options)
    first = options.checkpoint
    second = first.with_name(f"{first.name}.refit") if first and options.refit else None
    outputs = {"`model`": options.model, "`report`": options.report, "`checkpoint`": first}
    require_writable(outputs | {"`refit`": second}, [data, options.test])
    if options.stream and options.cv:
        raise InputError("`cv` needs the rows in memory; leave out `cv` or `stream`")
    if options.resume and not first:
        raise InputError("`resume` needs a `checkpoint` file")
    if first and first.exists() and not options.resume:
        raise InputError(f"{first} exists; add `resume` to go on from it, or delete it")
    return first, second


def _fitted(
    dataset: Dataset,
    options: Training,
    transcript: Transcript,
    checkpoint: Path | None,
    *,
    with_test: bool,
) -> Any:
    estimator, started = estimator_for(options, dataset.training), time.perf_counter()
    estimator.set_params(verbose=transcript.shows_progress, checkpoint=checkpoint)
    try:
        with (notes := Notes()).gathering():
            dataset.fit(estimator, with_test=with_test)
    except DivergedError as error:
        transcript.close(status="diverged", message=str(error), metrics={})
        error.args = ("no model was saved. " * bool(options.model) + str(error),)
        raise
    except KeyboardInterrupt:
        kept = "Nothing was saved, since training had not begun." * bool(options.model)
        if options.model and hasattr(estimator, "model_"):
            path = unused(options.model.with_stem(f"{options.model.stem}.interrupted"))
            _save(estimator.set_params(verbose=False), path, transcript)
            kept = f"The model so far is in {path}."
        transcript.close(status="interrupted", metrics={})
        raise KeyboardInterrupt(kept + " Add `resume` to go on." * bool(checkpoint)) from None
    for sentence in notes.sentences():
        if sentence.startswith(OUTLIER_NOTE) and sentence not in transcript.said("Warning"):
            transcript.say("Warning", sentence)
    transcript.figures.setdefault("seconds", time.perf_counter() - started)
    return estimator.set_params(verbose=False, checkpoint=None)


def _save(estimator: Any, path: Path, transcript: Transcript) -> None:
    with writing(path):
        estimator.save(path)
    transcript.figures["model"] = str(path)


def _score(
    dataset: Dataset, estimator: Any, options: Training, transcript: Transcript
) -> tuple[Run, Scored]:
    model, rows = estimator.model_, dataset.test or dataset.training
    target, coverages = model.target, _COVERAGES if model.intervals and dataset.test else ()
    with (notes := Notes()).gathering():
        scored = scored_by(model, [rows], coverages, options.threads)
    if options.test is not None:
        transcript.note(*(f"{dataset.scored_name}: {note}" for note in notes.sentences()))
    assessment = assess(scored, transcript, target.positive, None, dataset.split.kind_of_rows)
    if dataset.rule.also_unseen and dataset.test:
        score_unseen(dataset, target.positive, options, transcript)
    findings = [str(finding) for finding in estimator.history_.findings]
    for finding in findings or ["the loss curves show nothing wrong"]:
        transcript.say("Diagnosis", finding, findings=findings)
    return Run(
        source=dataset.name,
        model=model,
        threads=options.threads,
        X=_reported(rows.X, model),
        row_numbers=rows.row_numbers,
        assessment=assessment,
        split=dataset.split,
        item_shape=model.image_shape or dataset.item_shape,
        files=[as_text(file) for file in dataset.scored_files],
    ), scored


def _reported(X: Any, model: Model) -> Any:
    if not isinstance(X, Images):
        return X
    images = model.encoder.typed(X)
    return images if model.backbone else images.pixels()
