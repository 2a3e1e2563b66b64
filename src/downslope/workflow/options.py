"""Each option, once. The commands' flags and the arguments of `experiment` are made from these.

`downslope --help` imports this file, so it loads nothing heavy until options are checked.
"""

import csv
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, get_args, get_origin

if TYPE_CHECKING:
    from downslope.data.options import ReadOptions


class Help(NamedTuple):
    """What an option does, the form of its value on the command line, and any limits of it."""

    text: str
    form: str | None = None
    least: int | None = None
    most: float | None = None


TEXT_FORMS = ("COLUMN", "A,B", "TEXT", "NAME")

Threads = Annotated[int | None, Help("Threads to use.", "N", least=1)]
Task = Annotated[
    Literal["classification", "regression"] | None, Help("Override the task that was detected.")
]


@dataclass(kw_only=True)
class Reading:
    encoding: Annotated[
        str | None, Help("The encoding, such as utf-8, cp949 or cp1252.", "NAME")
    ] = None
    separator: Annotated[str | None, Help("One character, tab or space.", "TEXT")] = None
    decimal: Annotated[str | None, Help("The decimal mark: . or ,", "TEXT")] = None
    date_order: Annotated[str | None, Help("Dates as dmy, mdy or ymd.", "NAME")] = None
    header_row: Annotated[int | None, Help("The header's row, from 1; 0 for none.", "N")] = None
    table_rows: Annotated[
        str | None, Help("The rows that make the table, header first, such as 1,4-120.", "TEXT")
    ] = None
    sheet: Annotated[str | None, Help("A workbook's sheet, by name or number.", "NAME")] = None
    numeric: Annotated[
        Sequence[str], Help("Columns of numbers; other cells become gaps.", "A,B")
    ] = ()
    missing: Annotated[Sequence[str], Help("A gap's marker; repeat for more.", "TEXT")] = ()

    def __post_init__(self) -> None:
        for name, kind, about, default in options_of(type(self)):
            value = getattr(self, name)
            setattr(self, name, default if value is None else _checked(value, name, kind, about))

    def read_options(self) -> "ReadOptions":
        from downslope.data.options import ReadOptions

        known = {field.name for field in fields(ReadOptions)}
        return ReadOptions(**{name: value for name, value in vars(self).items() if name in known})


@dataclass(kw_only=True)
class Training(Reading):
    target: Annotated[str | None, Help("The column to predict.", "COLUMN")] = None
    drop: Annotated[Sequence[str], Help("Columns to leave out.", "A,B")] = ()
    task: Task = None
    model: Annotated[Path | None, Help("Save the model here.", "FILE")] = None
    report: Annotated[Path | None, Help("Write an HTML report.", "FILE")] = None
    test: Annotated[Any, Help("Score on this data instead.", "FILE")] = None
    test_fraction: Annotated[
        float, Help("The share of rows held out: 0.2 unless set.", "X", least=0, most=0.9)
    ] = 0.2
    group: Annotated[str | None, Help("Hold out whole groups, such as people.", "COLUMN")] = None
    time: Annotated[str | None, Help("Hold out the rows that are latest by this.", "COLUMN")] = None
    cv: Annotated[int | None, Help("Also cross-validate in so many folds.", "K", least=2)] = None
    jobs: Annotated[int, Help("Folds to train at once.", "N", least=1)] = 1
    refit: Annotated[bool, Help("After scoring, train on all rows.")] = False
    class_weight: Annotated[
        Mapping[Any, float] | str | None, Help("balanced, or weights such as yes=5,no=1.", "A=X")
    ] = None
    checkpoint: Annotated[Path | None, Help("Keep the progress here.", "FILE")] = None
    resume: Annotated[bool, Help("Go on from the checkpoint.")] = False
    stream: Annotated[
        bool | None, Help("Read Parquet a part at a time; by default, if it is large.")
    ] = None
    seed: Annotated[int, Help("The seed: 0 unless set.", "N", least=0)] = 0
    threads: Threads = None
    categorical: Annotated[Sequence[str], Help("Columns of numbers that are codes.", "A,B")] = ()
    image_size: Annotated[
        int | None, Help("Read pictures at the area of N × N pixels.", "N", least=1, most=1024)
    ] = None
    flip: Annotated[
        bool | None, Help("Mirror half of the images; by default, if that keeps their class.")
    ] = None
    layers: Annotated[
        Sequence[int] | int | None, Help("Dense hidden layers, such as 128,64; 0 for none.", "N,N")
    ] = None
    activation: Annotated[
        str | None, Help("relu, sigmoid, tanh, selu, silu, gelu or mish.", "NAME")
    ] = None
    loss: Annotated[str | None, Help("A built-in loss, such as huber.", "NAME")] = None
    optimizer: Annotated[
        Literal["muon", "adam", "sgd", "rmsprop", "adagrad"] | None, Help("The update rule.")
    ] = None
    learning_rate: Annotated[float | None, Help("The peak rate.", "X")] = None
    schedule: Annotated[Literal["cycle", "constant"] | None, Help("How the rate moves.")] = None
    momentum: Annotated[float | None, Help("The momentum of sgd.", "X")] = None
    batch_size: Annotated[int | None, Help("Rows in a step.", "N")] = None
    epochs: Annotated[int | None, Help("Passes over the rows.", "N")] = None
    dropout: Annotated[float | None, Help("The share of units dropped.", "X")] = None
    weight_decay: Annotated[float | None, Help("Decoupled decay.", "X")] = None
    effort: Annotated[float, Help("Work, as a multiple of the usual: 0.1 is quick.", "X")] = 1.0
    networks: Annotated[int | None, Help("How many networks to average.", "N")] = None
    early_stopping: Annotated[
        bool | None, Help("Keep the epoch that does best on some training rows set aside.")
    ] = None
    gradient: Annotated[
        Literal["backprop", "numerical"] | None, Help("numerical uses differences alone.")
    ] = None


@dataclass(kw_only=True)
class Deciding(Reading):
    threshold: Annotated[
        float | None, Help("Predict the positive class from this probability.", "P")
    ] = None
    positive: Annotated[
        str | None, Help("That class; by default, the yes or the rare one.", "NAME")
    ] = None
    interval: Annotated[float | None, Help("Bounds that hold this share, such as 0.9.", "X")] = None
    threads: Threads = None

    def __post_init__(self) -> None:
        from downslope._checks import InputError

        super().__post_init__()
        if self.interval is not None and not 0 < self.interval < 1:
            raise InputError(
                f"`interval` must lie between 0 and 1, such as 0.9, not {self.interval}"
            )


@dataclass(kw_only=True)
class Evaluating(Deciding):
    target: Annotated[
        str | None, Help("The true values; by default, as in training.", "COLUMN")
    ] = None
    predicted: Annotated[
        Sequence[str], Help("The column of predictions, or one a class.", "A,B")
    ] = ()
    loss: Annotated[str | None, Help("Also compute this built-in loss.", "NAME")] = None
    task: Task = None


@dataclass(kw_only=True)
class Predicting(Deciding):
    keep_columns: Annotated[bool, Help("Copy the input's columns.")] = False
    explain: Annotated[
        int | None, Help("Name the N columns that weigh most in each row.", "N", least=1)
    ] = None
    pictures: Annotated[
        Path | None, Help("With --explain, draw each image's reasons here.", "FOLDER")
    ] = None


def options_of(group: type[Reading]) -> Iterator[tuple[str, Any, Help, Any]]:
    """Each one's name, type, help and default. Those for reading are the least needed, so last."""
    for field in sorted(fields(group), key=lambda field: field.name in Reading.__annotations__):
        kind, about = get_args(field.type)
        yield field.name, kind, about, field.default


def choices_of(kind: Any) -> tuple[Any, ...]:
    """The few values that a type allows, if it lists them."""
    first = (*get_args(kind), kind)[0]
    return (True, False) if first is bool else get_args(first) * (get_origin(first) is Literal)


def names(*lists: str) -> list[str]:
    """The names in lists with commas. Quotes protect a name that has one."""
    return [name for row in csv.reader(lists, skipinitialspace=True) for name in row if name]


def _checked(value: Any, name: str, kind: Any, about: Help) -> Any:
    """The value in the form that the command line gives. The estimator checks its own settings."""
    from downslope._checks import InputTypeError, number, one_of, whole_number

    label = f"`{name}`"
    if kind == Sequence[str]:
        is_many = hasattr(value, "__iter__") and not isinstance(value, str)
        return tuple(map(str, value if is_many else [value]))
    if about.form in TEXT_FORMS or kind == Path | None:
        is_text = about.form in TEXT_FORMS
        if not isinstance(value, str | Integral if is_text else str | os.PathLike):
            raise InputTypeError(f"{label} must be one name, not a {type(value).__name__}")
        return str(value) if is_text else Path(value)
    if choices := choices_of(kind):
        one_of(value, label, choices)
    elif about.least is not None:
        value = value if kind is float else whole_number(value, label, about.least)
        number(value, label, at_least=about.least, at_most=about.most)
    return value
