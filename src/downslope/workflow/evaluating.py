"""Score a saved model on labelled rows, or score predictions made elsewhere."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from downslope._checks import Array, InputError, one_of
from downslope.data.notes import Notes
from downslope.data.targets import Target, TargetValues
from downslope.estimators.bare import model_around
from downslope.estimators.files import open_model
from downslope.estimators.model import Model
from downslope.evaluation.scores.thresholds import positive_class
from downslope.losses.catalogue import LOSSES
from downslope.workflow.batches import Batch, unlabelled_note
from downslope.workflow.options import Evaluating, names
from downslope.workflow.outside import read_predictions
from downslope.workflow.scoring import Scored, assess, scored_by
from downslope.workflow.sources import Source, open_source
from downslope.workflow.transcript import Transcript

_TABLES = (".csv", ".tsv", ".gz", ".parquet", ".xlsx")


def evaluate(path: str, data: str | None, options: Evaluating, transcript: Transcript) -> None:
    """`path` is that of a model, or of a table of predictions."""
    loss = None
    if options.loss:
        one_of(name := options.loss.replace("-", "_"), "`loss`", LOSSES)
        loss = LOSSES[name]
    if options.predicted or not data or path.lower().endswith(_TABLES):
        scored = read_predictions(path, data, options, loss, transcript)
    else:
        scored = _run_model(path, data, options, transcript)
    target, rows = scored.y.target, len(scored.y)
    positive = positive_class(target, options.positive, options.threshold)
    if options.threshold is not None and scored.form == "labels":
        raise InputError("`threshold` needs probabilities, but the predictions are labels")
    transcript.say("Rows", f"{rows:,}", task=target.task, rows=rows)
    assess(scored, transcript, positive, options.threshold, loss=loss)


def _run_model(path: str, data: str, options: Evaluating, transcript: Transcript) -> Scored:
    model, columns = open_model(path), names(options.target or "")
    source = open_source(data, options.read_options(), options.target).for_scoring()
    if not isinstance(model, Model):  # One true value for a network's several outputs is a class.
        targets = "several" if source.has_several_targets or len(columns) > 1 else "one"
        model = model_around(model, options.task or targets)
    target = replace(model.target, name=options.target or model.target.name)
    # Only a model of several outputs can mean a list by a name with commas.
    source.has_several_targets = target.kind != "classes" and min(model.n_outputs, len(columns)) > 1
    coverages = [] if options.interval is None else [options.interval]
    with (notes := Notes()).gathering():
        batches = _batches(source, model, target, transcript)
        scored = scored_by(model, batches, coverages, options.threads)
    transcript.note(*notes.sentences())
    if target.kind == "multilabel" and len(columns) == model.n_outputs:
        target = replace(target, spellings=tuple(columns))
    target = replace(target, kind="classes") if target.kind == "soft" else target
    return scored._replace(y=TargetValues(target, scored.y.values))


def _batches(
    source: Source, model: Model, target: Target, transcript: Transcript
) -> Iterator[Batch]:
    """The labelled rows, with a class or a value for each of the model's outputs."""
    read_as = Target(target.name) if target.kind == "multilabel" else target
    gaps, rows = [], 0
    for part in source.parts(model.encoder, read_as):
        batch = part.labelled(read_as)
        gaps.append(batch.unlabelled)
        rows += len(batch)
        if batch:
            yield replace(batch, y=TargetValues(target, _as_truth(batch.y.values, model)))
    transcript.note(*source.notes, *unlabelled_note(np.concatenate(gaps)))
    if not rows:
        raise InputError(f"{source.name}: the target is empty in every row")


def _as_truth(y: Array, model: Model) -> Array:
    one_class = model.target.kind in ("classes", "soft")
    if y[0].size != model.n_outputs and not (one_class and y.ndim == 1):
        raise InputError(
            f"the model has {model.n_outputs} outputs, but the target has {y[0].size}; name a"
            " column for each, as in `target` a,b"
        )
    if model.target.kind == "multilabel":
        if not np.isin(y, (0, 1)).all():
            raise InputError("the model gives several labels to a row, so each target is 0 or 1")
        return y.reshape(len(y), -1).astype(np.int8)
    return y.argmax(axis=1) if one_class and y.ndim == 2 else y
