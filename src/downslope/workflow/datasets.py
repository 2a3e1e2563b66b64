"""Read the data for training, say what was understood, and hold out the rows to score on.

There is one flow, over batches. Data in memory are the case of one batch.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from downslope._checks import Array, InputError
from downslope.backbones.choice import UNAVAILABLE_NOTE
from downslope.backbones.encoding import PretrainedEncoder
from downslope.data.columns.typed import TypedColumns
from downslope.data.encoding import Encoder
from downslope.data.images.encoding import ImageEncoder, Images
from downslope.data.names import listed, name_key
from downslope.data.notes import Notes
from downslope.data.schema import Schema
from downslope.data.targets import Target
from downslope.evaluation.leaks import leak_warnings
from downslope.evaluation.splitting.folds import SplitKeys, StreamSplitter
from downslope.report.run import SplitSummary
from downslope.workflow.batches import Batch, unlabelled_note
from downslope.workflow.options import Training
from downslope.workflow.sources import PictureSource, Source, open_source
from downslope.workflow.splitting import SplitRule, held_out
from downslope.workflow.transcript import Transcript

_GIVEN_TEST = SplitSummary("given", None, "the test rows that were given")
_NO_TEST = SplitSummary("none", None, "none: the scores are of the training rows")


@dataclass(kw_only=True)
class Dataset:
    name: str
    training: Batch  # of a stream, only a sample
    training_rows: int
    stream: Callable[[], Iterator[Batch]] | None  # reads all the training rows again
    test: Batch | None
    rule: SplitRule
    split: SplitSummary
    item_shape: tuple[int, ...]
    files: list[Path]  # as for a `Source`
    scored_name: str  # The rows that are scored may come from another source.
    scored_files: list[Path]

    @property
    def rows(self) -> int:
        return self.training_rows + len(self.test or ())

    def own_rows(self) -> Batch:
        """The rows to cross-validate on. Test rows that were given play no part in that."""
        if self.test is None or self.split == _GIVEN_TEST:
            return self.training
        return Batch.joined([self.training, self.test])

    def fit(self, estimator: Any, *, with_test: bool) -> None:
        more = [self.test] if with_test and self.test else []
        if self.stream is None:
            rows = Batch.joined([self.training, *more])
            estimator.fit(rows.X, rows.y, **self.rule.fit_arguments(rows.X))
            return
        estimator.fit_stream(
            ((batch.X, batch.y) for batch in chain(self.stream(), more)),
            rows=self.rows if with_test else self.training_rows,
            sample=(self.training.X, self.training.y),
            **self.rule.stream_arguments(),
        )


def read_dataset(data: Any, options: Training, transcript: Transcript) -> Dataset:
    source = _opened(data, options)
    with (notes := Notes()).gathering():
        sample, rule = _sample(source, options, transcript)
    if isinstance(sample.X, Images):
        _describe_images(sample.X.encoder, notes.sentences(), transcript)
    sample = _with_features(sample, options, transcript)
    target, is_streamed = sample.y.target, bool(source.share_in_memory)
    form = _form_of(sample.X)

    def batches() -> Iterator[Batch]:
        return (p.labelled(target) for p in source.parts(form, target))

    keys = rule.keys(sample.X, sample.y.values)
    fraction = 0 if source.test else min(options.test_fraction, source.share_in_memory or 1)
    is_held = _holding_out(sample, rule, keys, fraction, options.seed, is_streamed)
    # Every row is read before any training, so that a bad cell stops the run early.
    held, gaps, rows = [], [], 0
    for batch in batches() if is_streamed else [sample]:
        held.append(batch[is_held(batch)])
        gaps.append(batch.unlabelled)
        rows += len(batch) - len(held[-1])
    transcript.note(*unlabelled_note(np.concatenate(gaps)))
    transcript.figures["rows_without_target"] = sum(map(len, gaps))
    test = Batch.joined(held) or None
    split = rule.described(test.X, keys) if test else _NO_TEST
    if source.test:
        # Only training needs the columns that split the rows.
        lean = form.without(form.identifiers) if isinstance(form, Schema) else form
        test = _given_test(source.test, form if options.refit else lean, target, transcript)
        test, split = _with_features(test, options, transcript), _GIVEN_TEST
    if is_streamed:
        transcript.note("the file is streamed, and shuffled through the temporary folder")
    return Dataset(
        name=source.name,
        training=sample[~is_held(sample)],
        training_rows=rows,
        stream=(lambda: (batch[~is_held(batch)] for batch in batches())) if is_streamed else None,
        test=test,
        rule=rule,
        split=split,
        item_shape=source.item_shape,
        files=source.files,
        scored_name=(source.test or source).name,
        scored_files=(source.test or source).files,
    )


def _opened(data: Any, options: Training) -> Source:
    """The data, with any test rows that the user gave in place of their own."""
    # A column that splits the rows is read, even if it is dropped from the inputs.
    splitting = {name_key(name) for name in (options.group, options.time) if name}
    unread = [name for name in options.drop if name_key(name) not in splitting]
    reading = replace(options.read_options(), drop=unread)
    source = data if isinstance(data, Source) else open_source(data, reading, options.target)
    if options.stream and not source.can_stream:
        raise InputError(f"`stream` needs a Parquet file, which {source.name} is not")
    if options.image_size and not isinstance(source, PictureSource):
        raise InputError(f"`image_size` is for a folder of pictures, which {source.name} is not")
    if options.test is not None:
        if reading.table_rows and reading.row_ranges[-1].last > 0:  # It would cut off test rows.
            raise InputError(
                "`table_rows` is for the `test` file too, so count its end from the last row, as in"
                " 1,4- or 1,4-end-2"
            )
        given = open_source(options.test, reading, options.target)
        if type(given) is not type(source):
            raise InputError(f"`test` must hold the same kind of data as {source.name}")
        source.test = given.for_scoring()
    return source


def _sample(source: Source, options: Training, transcript: Transcript) -> tuple[Batch, SplitRule]:
    """The rows from which the target, the split and any images are recognised."""
    part = source.sample(options, transcript)
    rule = SplitRule.asked(part.X, options.group, options.time)
    if part.table:
        identifiers = list(part.table.schema.identifiers)
        part = part._replace(X=rule.inputs(part.X, options.drop))
        _describe_columns(part.X.schema, identifiers, transcript)
        transcript.note(*source.notes)
    sample = part.labelled(source.learn_target(part, options.task))
    X, y, target = sample.X, sample.y.values, sample.y.target
    if part.table:
        rule = rule.completed(X, y, bool(target.labels))
        for sentence in leak_warnings(X, y, len(target.labels), rule.time):
            transcript.say("Warning", sentence)
    if not rule.columns and (images := source.images(X, target, options)):
        sample = replace(sample, X=images)
    return sample, rule


def _with_features(rows: Batch, options: Training, transcript: Transcript) -> Batch:
    """A backbone is slow, so it sees each picture once, for the split and for every fit."""
    if not (isinstance(rows.X, Images) and isinstance(rows.X.encoder, PretrainedEncoder)):
        return rows
    verbose = transcript.shows_progress
    return replace(rows, X=rows.X.encoder.with_features(rows.X, options.threads, verbose=verbose))


def _describe_images(encoder: ImageEncoder, notes: list[str], transcript: Transcript) -> None:
    height, width, channels = shape = encoder.pixels.shape
    colours = {1: "grey", 3: "colour"}.get(channels, f"{channels} channels")
    transcript.say("Images", f"{width} wide and {height} high, in {colours}", image_shape=shape)
    for sentence in notes:
        if UNAVAILABLE_NOTE in sentence:
            transcript.say("Warning", sentence)
    if isinstance(encoder, PretrainedEncoder):
        height, width = encoder.size
        transcript.say("Backbone", f"{encoder.backbone.name}, pretrained, at {width} × {height}")


def _describe_columns(inputs: Schema, identifiers: list[str], transcript: Transcript) -> None:
    kinds = {field.name: field.kind for field in inputs.features}
    transcript.figures |= {"columns": kinds, "identifiers": identifiers}
    for kind in dict.fromkeys(kinds.values()):
        transcript.say(kind.capitalize(), listed([name for name in kinds if kinds[name] == kind]))
    if identifiers:
        transcript.note(
            f"left out as identifiers: {listed(identifiers)} (`numeric` or `categorical` keeps one)"
        )


def _form_of(X: Any) -> Encoder | Schema:
    """What makes further rows like these."""
    if isinstance(X, TypedColumns):
        return X.schema
    return X.encoder if isinstance(X, Images) else Encoder("dense", X.shape[1])


def _holding_out(
    sample: Batch, rule: SplitRule, keys: SplitKeys, fraction: float, seed: int, is_streamed: bool
) -> Callable[[Batch], Array]:
    """From a batch to a mask of its test rows. With all rows at hand, each class gets its share."""
    if is_streamed:
        splitter = StreamSplitter(keys, fraction, seed)
        return lambda batch: splitter.holds(batch.plain_X, batch.row_numbers, rule.keys(batch.X))
    held = held_out(sample, keys, fraction, seed) if fraction else np.zeros(len(sample), bool)
    return lambda batch: held


def _given_test(
    source: Source, form: Encoder | Schema, target: Target, transcript: Transcript
) -> Batch:
    with (notes := Notes()).gathering():
        rows = Batch.joined([part.labelled(target) for part in source.parts(form, target)])
    if not rows:
        raise InputError(f"{source.name}: the target {target.name!r} is empty in every row")
    for note in source.notes + notes.sentences() + unlabelled_note(rows.unlabelled):
        transcript.note(f"{source.name}: {note}")
    return rows
