"""Each option, once. The commands' flags and the arguments of `experiment` are made from these.

`downslope --help` imports this file, so it loads nothing heavy until options are checked.
"""

import csv
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args, get_origin

if TYPE_CHECKING:
    from downslope.data.options import ReadOptions


class Help(NamedTuple):
    """What an option does, the form of its value on the command line, and any limits of it."""

    text: str
    form: str | None = None
    least: int | None = None
    most: float | None = None


TEXT_FORMS = ("COLUMN", "A,B", "TEXT", "NAME")

Task = Literal["classification", "regression"]
Optimizer = Literal["muon", "adam", "sgd", "rmsprop", "adagrad"]


def _option(text: str, form: str | None = None, default: Any = None, **limits: Any) -> Any:
    return field(default=default, metadata={"help": Help(text, form, **limits)})


@dataclass(kw_only=True)
class Reading:
    encoding: str | None = _option("The encoding, such as utf-8, cp949 or cp1252.", "NAME")
    separator: str | None = _option("One character, tab or space.", "TEXT")
    decimal: str | None = _option("The decimal mark: . or ,", "TEXT")
    date_order: str | None = _option("Dates as dmy, mdy or ymd.", "NAME")
    header_row: int | None = _option("The header's row, from 1; 0 for none.", "N")
    table_rows: str | None = _option(
        "The rows that make the table, header first, such as 1,4-120.", "TEXT"
    )
    sheet: str | None = _option("A workbook's sheet, by name or number.", "NAME")
    numeric: Sequence[str] = _option(
        "Columns of numbers; other cells become gaps.", "A,B", default=()
    )
    missing: Sequence[str] = _option("A gap's marker; repeat for more.", "TEXT", default=())

    def __post_init__(self) -> None:
        for name, kind, about, default in options_of(type(self)):
            value = getattr(self, name)
            setattr(self, name, default if value is None else _checked(value, name, kind, about))

    def read_options(self) -> "ReadOptions":
        from downslope.data.options import ReadOptions

        known = {option.name for option in fields(ReadOptions)}
        return ReadOptions(**{name: value for name, value in vars(self).items() if name in known})


@dataclass(kw_only=True)
class Training(Reading):
    target: str | None = _option("The column to predict.", "COLUMN")
    drop: Sequence[str] = _option("Columns to leave out.", "A,B", default=())
    task: Task | None = _option("Override the task that was detected.")
    model: Path | None = _option("Save the model here.", "FILE")
    report: Path | None = _option("Write an HTML report.", "FILE")
    test: Any = _option("Score on this data instead.", "FILE")
    test_fraction: float = _option(
        "The share of rows held out: 0.2 unless set.", "X", least=0, most=0.9, default=0.2
    )
    group: str | None = _option("Hold out whole groups, such as people.", "COLUMN")
    time: str | None = _option("Hold out the rows that are latest by this.", "COLUMN")
    cv: int | None = _option("Also cross-validate in so many folds.", "K", least=2)
    jobs: int = _option("Folds to train at once.", "N", least=1, default=1)
    refit: bool = _option("After scoring, train on all rows.", default=False)
    class_weight: Mapping[Any, float] | str | None = _option(
        "balanced, or weights such as yes=5,no=1.", "A=X"
    )
    checkpoint: Path | None = _option("Keep the progress here.", "FILE")
    resume: bool = _option("Go on from the checkpoint.", default=False)
    stream: bool | None = _option("Read Parquet a part at a time; by default, if it is large.")
    seed: int = _option("The seed: 0 unless set.", "N", least=0, default=0)
    threads: int | None = _option("Threads to use.", "N", least=1)
    categorical: Sequence[str] = _option("Columns of numbers that are codes.", "A,B", default=())
    backbone: str = _option(
        "For pictures: auto, none, a pretrained model's name, or its folder.",
        "NAME",
        default="auto",
    )
    image_size: int | None = _option(
        "Read pictures at the area of N × N pixels.", "N", least=1, most=1024
    )
    flip: bool | None = _option("Mirror half of the images; by default, if that keeps their class.")
    layers: Sequence[int] | int | None = _option(
        "Dense hidden layers, such as 128,64; 0 for none.", "N,N"
    )
    activation: str | None = _option("relu, sigmoid, tanh, selu, silu, gelu or mish.", "NAME")
    loss: str | None = _option("A built-in loss, such as huber.", "NAME")
    optimizer: Optimizer | None = _option("The update rule.")
    learning_rate: float | None = _option("The peak rate.", "X")
    schedule: Literal["cycle", "constant"] | None = _option("How the rate moves.")
    momentum: float | None = _option("The momentum of sgd.", "X")
    batch_size: int | None = _option("Rows in a step.", "N")
    epochs: int | None = _option("Passes over the rows.", "N")
    dropout: float | None = _option("The share of units dropped.", "X")
    weight_decay: float | None = _option("Decoupled decay.", "X")
    effort: float = _option("Work, as a multiple of the usual: 0.1 is quick.", "X", default=1.0)
    networks: int | None = _option("How many networks to average.", "N")
    early_stopping: bool | None = _option(
        "Keep the epoch that does best on some training rows set aside."
    )
    gradient: Literal["backprop", "numerical"] | None = _option("numerical uses differences alone.")


@dataclass(kw_only=True)
class Deciding(Reading):
    threshold: float | None = _option("Predict the positive class from this probability.", "P")
    positive: str | None = _option("That class; by default, the yes or the rare one.", "NAME")
    interval: float | None = _option("Bounds that hold this share, such as 0.9.", "X")
    threads: int | None = _option("Threads to use.", "N", least=1)

    def __post_init__(self) -> None:
        from downslope._checks import InputError

        super().__post_init__()
        if self.interval is not None and not 0 < self.interval < 1:
            raise InputError(
                f"`interval` must lie between 0 and 1, such as 0.9, not {self.interval}"
            )


@dataclass(kw_only=True)
class Evaluating(Deciding):
    target: str | None = _option("The true values; by default, as in training.", "COLUMN")
    predicted: Sequence[str] = _option(
        "The column of predictions, or one a class.", "A,B", default=()
    )
    loss: str | None = _option("Also compute this built-in loss.", "NAME")
    task: Task | None = _option("Override the task that was detected.")


@dataclass(kw_only=True)
class Predicting(Deciding):
    keep_columns: bool = _option("Copy the input's columns.", default=False)
    explain: int | None = _option("Name the N columns that weigh most in each row.", "N", least=1)
    pictures: Path | None = _option("With --explain, draw each image's reasons here.", "FOLDER")


@dataclass(kw_only=True)
class Fitting(Reading):
    start: Mapping[str, float] | None = _option("Starting values, such as K=0.1; optional.", "A=X")
    lower: Mapping[str, float] | None = _option("Lower bounds, such as K=0.", "A=X")
    upper: Mapping[str, float] | None = _option("Upper bounds, such as K=10.", "A=X")
    fixed: Sequence[str] = _option("Parameters that stay at their --start.", "A,B", default=())
    sigma: str | None = _option("The standard deviation of each row's left side.", "COLUMN")
    relative_sigma: bool = _option("Take --sigma as ratios only, as SciPy does.", default=False)
    by: str | None = _option("Fit each group of rows.", "COLUMN")
    shared: Sequence[str] = _option("Parameters that all groups share.", "A,B", default=())
    level: float = _option("Of the intervals and the band: 0.95 unless set.", "X", default=0.95)
    plot: Path | None = _option("Draw the fit: .png, .svg or .pdf.", "FILE")
    drop: Sequence[str] = _option("Columns to leave unread.", "A,B", default=())
    categorical: Sequence[str] = _option("Columns of numbers that are codes.", "A,B", default=())


def options_of(group: type[Reading]) -> Iterator[tuple[str, Any, Help, Any]]:
    """Each one's name, type, help and default. Those for reading are the least needed, so last."""
    for option in sorted(fields(group), key=lambda option: option.name in Reading.__annotations__):
        yield option.name, option.type, option.metadata["help"], option.default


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
