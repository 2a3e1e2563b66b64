"""A table, arrays or pictures, behind one interface for training, scoring and predicting."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from downslope._checks import Array, InputError
from downslope.backbones.choice import images_for
from downslope.backbones.encoding import PretrainedEncoder
from downslope.data.arrays import Arrays, holds_arrays, read_arrays
from downslope.data.columns.typed import filled
from downslope.data.encoding import Encoder
from downslope.data.files.parquet import ParquetFile
from downslope.data.files.streams import about
from downslope.data.images import folders
from downslope.data.images.detection import image_encoder
from downslope.data.images.encoding import ImageEncoder, Images
from downslope.data.images.grids import with_area
from downslope.data.names import listed, resolve_column
from downslope.data.options import ReadOptions
from downslope.data.schema import Schema
from downslope.data.tables import ParquetTable, Table, is_parquet, read_batches, read_table
from downslope.data.targets import Target, array_column, array_labels, is_one_hot
from downslope.workflow.batches import Part
from downslope.workflow.estimator import backbone_for
from downslope.workflow.options import Training, names
from downslope.workflow.transcript import Transcript

_LARGE_CELLS = 30_000_000  # A larger Parquet file is streamed.
_SAMPLE_CELLS = 2_000_000  # of a stream, from which the kinds and categories are learned
_TEST_CELLS = 4_000_000  # of a stream, that may be held out in memory
_FEWEST_ROWS = 1000  # of the sample and of the test rows, however wide the table is
_PIXELS_IN_A_PART = 1 << 26


def open_source(data: Any, options: ReadOptions, target: str | None = None) -> "Source":
    """`data` is a path or a frame. `target` names the true values, where that is needed."""
    if not isinstance(data, str | os.PathLike):
        return TableSource(type(data).__name__, data, options)
    path = os.fspath(data)
    if folders.holds_pictures(path):
        return PictureSource.of_folder(path)
    if holds_arrays(path):
        return ArraySource(path, read_arrays(path, target))
    return TableSource(path, path, options)


def open_unlabelled(paths: Sequence[str], options: ReadOptions) -> "Source":
    """One source, or any number of pictures and folders of them, whatever their layout."""
    if len(paths) == 1 and not folders.holds_pictures(paths[0]):
        return open_source(paths[0], options)
    source = PictureSource(paths[0], [], [])
    for path in paths:
        if not folders.holds_pictures(path):
            raise InputError(f"{path} is no picture or folder; only those may be given together")
        found, left_out = folders.find_pictures(path)
        source.files += found
        source.notes += [f"{folders.as_text(path)}: {sentence}" for sentence in left_out]
    return source


class Source:
    """Training takes a `sample` and learns from it how to read the `parts`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.test: Source | None = None  # the rows that it sets apart to be scored on
        self.notes: list[str] = []  # on all that has been read so far
        self.files: list[Path] = []  # the picture behind each row number, from 1
        self.item_shape: tuple[int, ...] = ()
        self.has_several_targets = False  # whether each row has more than one true value
        self.can_stream = False
        self.share_in_memory: float | None = None  # of a stream's rows, that memory may hold

    def for_scoring(self) -> "Source":
        """Its test rows if it has any, and otherwise all."""
        if self.test:
            self.test.notes = self.notes
        return self.test or self

    def sample(self, options: Training, transcript: Transcript) -> Part:
        """Say what the data are, and return all rows; or of a stream, rows from all over."""
        raise NotImplementedError

    def parts(self, form: Encoder | Schema, target: Target | None) -> Iterator[Part]:
        """All rows, typed for a model's encoder, or as the columns of a table's sample were."""
        raise NotImplementedError

    def learn_target(self, sample: Part, task: str | None) -> Target:
        if len(sample.truth) > 1:
            return Target(sample.truth[0].name)
        learn = Target.of_images if len(self.item_shape) > 1 else Target.learn
        return learn(sample.truth[0], task)

    def image_encoder(self, X: Any, target: Target) -> ImageEncoder | None:
        return image_encoder(X, self.item_shape)

    def images(self, X: Any, target: Target, options: Training) -> Images | None:
        """The sample's X as images, if that is what its rows are."""
        if (encoder := self.image_encoder(X, target)) is None:
            return None
        backbone = backbone_for(options) if target.labels and not self.share_in_memory else None
        return images_for(encoder.typed(X), backbone, options.effort)


class TableSource(Source):
    def __init__(self, name: str, data: Any, options: ReadOptions) -> None:
        super().__init__(name)
        self._data, self._options = data, options
        self.can_stream = isinstance(data, str) and is_parquet(data)

    def sample(self, options: Training, transcript: Transcript) -> Part:
        target, task = options.target, options.task
        if shape := self._streamed_shape(options):
            sampled, held = (max(_FEWEST_ROWS, n // shape[1]) for n in (_SAMPLE_CELLS, _TEST_CELLS))
            self.share_in_memory = held / max(1, shape[0])
            table = ParquetTable(
                self._data, self._options, target=target, task=task, sample_rows=sampled
            ).sample
        else:
            table = read_table(self._data, self._options, target=target, task=task)
        schema, self.notes = table.schema, table.notes
        if schema.target is None:
            raise InputError(
                f"say which column to predict with `target`: {listed([*schema.kinds])}"
            )
        if len(schema.fields) < 2:
            raise InputError(f"there is no column besides {schema.target!r} to predict it from")
        transcript.say("Data", f"{self.name}: {_format(schema)}", encoding=schema.encoding)
        return Part(table.columns, [table.column()], table.columns.row_numbers, table)

    def _streamed_shape(self, options: Training) -> tuple[int, int] | None:
        if not self.can_stream or options.stream is False or options.cv:
            return None
        with about(self._data):
            file = ParquetFile(Path(self._data))
        rows, width = file.rows, len(file.names)
        return (rows, width) if options.stream or rows * width > _LARGE_CELLS else None

    def learn_target(self, sample: Part, task: str | None) -> Target:
        assert sample.table
        target, schema = super().learn_target(sample, task), sample.table.schema
        alone = schema.without(schema.kinds.keys() - {target.name})
        if target.labels and self.share_in_memory:  # The sample may lack a rare class.
            spellings: dict[object, str] = {}
            for table in read_batches(self._data, replace(self._options, numeric=()), schema=alone):
                spellings = table.column().spellings() | spellings
            target = Target.of_classes(target.name, spellings)
        return replace(target, column=alone.fields[0])

    def image_encoder(self, X: Any, target: Target) -> ImageEncoder | None:
        encoder = image_encoder(X) if target.labels else None
        if encoder and self.share_in_memory:  # Pixels have no gaps, but a sample may miss some.
            parts = self.parts(X.schema, target)
            if not all(filled(column).all() for p in parts for column in p.X.values.values()):
                return None
        return encoder

    def parts(self, form: Encoder | Schema, target: Target | None) -> Iterator[Part]:
        if target and not target.name:
            raise InputError("this model was saved from Python; name the true values with `target`")
        wanted = names(target.name) if target and self.has_several_targets else []
        schema = form if isinstance(form, Schema) else form.schema if form.names else None
        data, options = self._data, self._options
        if wanted or schema is None:  # A model of an array takes the other columns by position.
            name, task = (target.name, target.task) if target and not wanted else (None, None)
            tables = iter([read_table(data, options, target=name, task=task, every_row=not target)])
        else:
            schema = target.added_to(schema) if target else schema
            read = read_batches if isinstance(data, str) else _frame_as_one_batch
            tables = read(data, options, schema=schema)
        for table in tables:
            given = wanted or filter(None, [table.schema.target])
            truth = [table.column(resolve_column(name, [*table.schema.kinds])) for name in given]
            inputs = table.with_schema(table.schema.without([column.name for column in truth]))
            X = inputs.columns if isinstance(form, Schema) else form.typed(inputs)
            self.notes = table.notes
            yield Part(X, truth, table.columns.row_numbers, table)


def _frame_as_one_batch(frame: Any, options: ReadOptions, *, schema: Schema) -> Iterator[Table]:
    yield read_table(frame, options, schema=schema)


def _format(schema: Schema) -> str:
    parts = {
        "encoding": schema.encoding,
        "separator": schema.separator and repr(schema.separator),
        "decimal": "comma" if schema.decimal == "," else None,
        "sheet": schema.sheet,
    }
    return ", ".join([schema.format, *(f"{name} {part}" for name, part in parts.items() if part)])


class ArraySource(Source):
    def __init__(self, name: str, arrays: Arrays) -> None:
        super().__init__(name)
        self.X, y, X_test, y_test, self.item_shape = arrays
        self._y, self.has_several_targets = y, y is not None and y.ndim == 2 and not is_one_hot(y)
        if X_test is not None:
            self.test = ArraySource(name, Arrays(X_test, y_test, None, None, self.item_shape))

    def sample(self, options: Training, transcript: Transcript) -> Part:
        if options.drop:
            raise InputError(f"`drop` is for tables, but {self.name} holds arrays")
        transcript.say("Data", f"{self.name}: arrays, {_values_in_a_row(self.item_shape)}")
        return _numbered(self.X, self._labels(), options.target or "y")

    def parts(self, form: Encoder | Schema, target: Target | None) -> Iterator[Part]:
        assert isinstance(form, Encoder)
        # Images get their shape back, so that another shape of the same size is refused.
        shape = self.item_shape if isinstance(form, ImageEncoder) else (-1,)
        with about(self.name):
            X = form.typed(self.X.reshape(len(self.X), *shape))
        y = self._labels(target.kind == "classes") if target else None
        yield _numbered(X, y, target.name if target else "")

    def _labels(self, may_be_one_hot: bool = True) -> Array:
        with about(self.name):
            if self._y is None:
                raise InputError("it has no labels; name their array y, or give `target`")
            return array_labels(self._y) if may_be_one_hot or self._y.ndim == 1 else self._y


class PictureSource(Source):
    def __init__(self, name: str, files: list[Path], labels: list[str]) -> None:
        super().__init__(name)
        self.files, self._labels = files, np.array(labels)

    @classmethod
    def of_folder(cls, path: str) -> "PictureSource":
        training, test, notes = folders.find_labelled(path)
        source = cls(path, *training)
        source.notes, source.test = notes, cls(path, *test) if test.files else None
        return source

    def sample(self, options: Training, transcript: Transcript) -> Part:
        from downslope.data.images.pictures import check_pictures, usual_size

        if options.task == "regression" or options.target or options.drop:
            raise InputError(
                f"the subfolders of {self.name} are its classes, so it takes no `target`, `drop` or"
                " `task` regression"
            )
        transcript.note(*self.notes)
        if test_files := self.test.files if self.test else []:
            check_pictures(test_files, options.threads)  # A damaged one must not wait for training.
        shape = (
            with_area(usual_size(self.files), options.image_size) if options.image_size else None
        )
        transcript.say("Data", f"{self.name}: {len(self.files) + len(test_files):,} pictures")
        images = images_for(self.files, backbone_for(options), options.effort, shape)
        return _numbered(images, self._labels, "class")

    def learn_target(self, sample: Part, task: str | None) -> Target:
        return Target.learn(sample.truth[0], "classification")

    def images(self, X: Any, target: Target, options: Training) -> Images | None:
        assert isinstance(X, Images)
        return X

    def parts(self, form: Encoder | Schema, target: Target | None) -> Iterator[Part]:
        if not isinstance(form, ImageEncoder):
            raise InputError(f"the model did not learn from images, so it cannot read {self.name}")
        step = max(1, _PIXELS_IN_A_PART // form.pixels.size)
        # A backbone's encoder checks all the files now, and reads them later.
        files = form.typed(self.files) if isinstance(form, PretrainedEncoder) else self.files
        for start in range(0, len(self.files), step):
            X, y = form.typed(files[start : start + step]), self._labels[start : start + step]
            yield _numbered(X, y if target else None, "class", first=start + 1)


def _values_in_a_row(shape: tuple[int, ...]) -> str:
    return f"{'×'.join(map(str, shape or (1,)))} values in each row"


def _numbered(X: Any, y: Array | None, name: str, first: int = 1) -> Part:
    truth = [] if y is None else [array_column(name, column) for column in y.reshape(len(y), -1).T]
    return Part(X, truth, np.arange(first, first + len(X)))
