"""The commands and their options. Nothing heavy loads until one of them runs."""

import csv
import sys
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from downslope.data.options import ReadOptions

# Options that go to the estimator, which alone has their defaults and checks.
ESTIMATOR_NAMES = {
    "layers": "hidden_layer_sizes",
    "optimizer": "solver",
    "rate": "learning_rate_init",
    "schedule": "learning_rate",
    "epochs": "max_iter",
    "networks": "n_networks",
    "seed": "random_state",
    "effort": "effort",
    **{name: name for name in ("activation", "loss", "batch_size", "momentum", "gradient")},
    **{name: name for name in ("dropout", "weight_decay", "early_stopping", "threads")},
}


def _text(given: str) -> str:
    """Under an ASCII locale, Python leaves the bytes of other letters undecoded."""
    if sys.getfilesystemencoding() == "ascii":
        return given.encode(errors="surrogateescape").decode(errors="replace")
    return given


def names(given: list[str] | None) -> list[str]:
    """The names in a repeated option with commas. Quotes protect a name that has one."""
    return [name for row in csv.reader(given or [], skipinitialspace=True) for name in row if name]


def _option(text: str, *flags: str, **more: Any) -> Any:
    if more.get("metavar") in ("COLUMN", "A,B", "TEXT", "NAME"):
        more["parser"] = _text
    return typer.Option(*flags, help=text, show_default=False, **more)


def _argument(text: str, metavar: str) -> Any:
    return typer.Argument(help=text, metavar=metavar, show_default=False)


_DATA = (
    "CSV, TSV, Parquet, xlsx, .npz, a folder of pictures or MNIST files, or - for standard input."
)
Debug = Annotated[bool, _option("Show the traceback of an error.", "--debug")]
Epochs = Annotated[int | None, _option("Passes over the rows.", metavar="N")]
Seed = Annotated[int, _option("The seed: 0 unless set.", min=0, metavar="N")]
ModelFile = Annotated[str, _argument("A model saved by train, or from Python.", "MODEL")]
Json = Annotated[bool, _option("Print one JSON object and nothing else.", "--json")]
Threads = Annotated[int | None, _option("Threads to use.", min=1, metavar="N")]
Task = Annotated[
    Literal["classification", "regression"] | None, _option("Override the task that was detected.")
]


@dataclass(kw_only=True)
class Command:
    debug: Debug = False


@dataclass(kw_only=True)
class Reading(Command):
    encoding: Annotated[
        str | None, _option("The encoding, such as utf-8, cp949 or cp1252.", metavar="NAME")
    ] = None
    separator: Annotated[str | None, _option("One character, tab or space.", metavar="TEXT")] = None
    decimal: Annotated[str | None, _option("The decimal mark: . or ,", metavar="TEXT")] = None
    date_order: Annotated[str | None, _option("Dates as dmy, mdy or ymd.", metavar="NAME")] = None
    header_row: Annotated[
        int | None, _option("The header's row, from 1; 0 for none.", metavar="N")
    ] = None
    sheet: Annotated[
        str | None, _option("A workbook's sheet, by name or number.", metavar="NAME")
    ] = None
    numeric: Annotated[
        list[str] | None, _option("Columns of numbers; other cells become gaps.", metavar="A,B")
    ] = None
    missing: Annotated[
        list[str] | None, _option("A gap's marker; repeat for more.", metavar="TEXT")
    ] = None

    def read_options(self) -> "ReadOptions":
        from downslope.data.options import ReadOptions

        given: dict[str, Any] = {f.name: vars(self).get(f.name) for f in fields(ReadOptions)}
        given |= {name: names(given[name]) for name in ("numeric", "categorical", "drop")}
        given["missing"] = self.missing or ()
        return ReadOptions(**given)


@dataclass(kw_only=True)
class Train(Reading):
    """Train a model, and score it on rows that it has not seen.

    The file's format is detected, and the network is chosen from the data, unless options say
    otherwise.
    """

    data: Annotated[str, _argument(_DATA, "DATA")]
    target: Annotated[str | None, _option("The column to predict.", metavar="COLUMN")] = None
    drop: Annotated[list[str] | None, _option("Columns to leave out.", metavar="A,B")] = None
    task: Task = None
    model: Annotated[
        Path | None, _option("Where to save it; by default, a new file.", metavar="FILE")
    ] = None
    report: Annotated[Path | None, _option("Write an HTML report.", metavar="FILE")] = None
    test: Annotated[str | None, _option("Score on this file instead.", metavar="FILE")] = None
    test_fraction: Annotated[
        float, _option("The share of rows held out: 0.2 unless set.", min=0, max=0.9, metavar="X")
    ] = 0.2
    group: Annotated[
        str | None, _option("Hold out whole groups, such as people.", metavar="COLUMN")
    ] = None
    time: Annotated[
        str | None, _option("Hold out the rows that are latest by this.", metavar="COLUMN")
    ] = None
    cv: Annotated[int | None, _option("Also cross-validate in K folds.", min=2, metavar="K")] = None
    jobs: Annotated[int, _option("Folds to train at once.", min=1, metavar="N")] = 1
    refit: Annotated[bool, _option("After scoring, train on all rows.", "--refit")] = False
    class_weight: Annotated[
        str | None, _option("balanced, or weights such as yes=5,no=1.", metavar="TEXT")
    ] = None
    checkpoint: Annotated[Path | None, _option("Keep the progress here.", metavar="FILE")] = None
    resume: Annotated[bool, _option("Go on from the checkpoint.", "--resume")] = False
    stream: Annotated[
        bool | None, _option("Read Parquet a part at a time; by default, if it is large.")
    ] = None
    seed: Seed = 0
    threads: Threads = None
    json: Json = False
    categorical: Annotated[
        list[str] | None, _option("Columns of numbers that are codes.", metavar="A,B")
    ] = None
    image_size: Annotated[
        int | None,
        _option("Read pictures at the area of N × N pixels.", min=1, max=1024, metavar="N"),
    ] = None
    flip: Annotated[
        bool | None, _option("Mirror half of the images; by default, if that keeps their class.")
    ] = None
    layers: Annotated[
        str | None, _option("Dense hidden layers, such as 128,64; 0 for none.", metavar="N,N")
    ] = None
    activation: Annotated[
        str | None, _option("relu, sigmoid, tanh, selu, silu, gelu or mish.", metavar="NAME")
    ] = None
    loss: Annotated[str | None, _option("A built-in loss, such as huber.", metavar="NAME")] = None
    optimizer: Annotated[
        Literal["muon", "adam", "sgd", "rmsprop", "adagrad"] | None,
        _option("The update rule.", "--optimizer", "--rule"),
    ] = None
    rate: Annotated[
        float | None, _option("The peak rate.", "--learning-rate", "--rate", metavar="X")
    ] = None
    schedule: Annotated[Literal["cycle", "constant"] | None, _option("How the rate moves.")] = None
    momentum: Annotated[float | None, _option("The momentum of sgd.", metavar="X")] = None
    batch_size: Annotated[int | None, _option("Rows in a step.", metavar="N")] = None
    epochs: Epochs = None
    dropout: Annotated[float | None, _option("The share of units dropped.", metavar="X")] = None
    weight_decay: Annotated[float | None, _option("Decoupled decay.", metavar="X")] = None
    effort: Annotated[
        float | None, _option("Work, as a multiple of the usual: 0.1 is quick.", metavar="X")
    ] = None
    networks: Annotated[int | None, _option("How many networks to average.", metavar="N")] = None
    early_stopping: Annotated[
        bool | None, _option("Keep the epoch that does best on some training rows set aside.")
    ] = None
    gradient: Annotated[
        Literal["backprop", "numerical"] | None, _option("numerical uses differences alone.")
    ] = None


@dataclass(kw_only=True)
class Deciding(Reading):
    threshold: Annotated[
        float | None, _option("Predict the positive class from this probability.", metavar="P")
    ] = None
    positive: Annotated[
        str | None, _option("That class; by default, the yes or the rare one.", metavar="NAME")
    ] = None
    interval: Annotated[
        float | None, _option("Bounds that hold this share, such as 0.9.", metavar="X")
    ] = None


@dataclass(kw_only=True)
class Evaluate(Deciding):
    """Score a model on labelled rows, or score predictions made elsewhere."""

    model: Annotated[str, _argument("A model, or a table of predictions.", "MODEL")]
    data: Annotated[str | None, _argument(_DATA, "[DATA]")] = None
    target: Annotated[
        str | None, _option("The true values; by default, as in training.", metavar="COLUMN")
    ] = None
    predicted: Annotated[
        list[str] | None, _option("The column of predictions, or one a class.", metavar="A,B")
    ] = None
    loss: Annotated[str | None, _option("Also compute this built-in loss.", metavar="NAME")] = None
    task: Task = None
    threads: Threads = None
    json: Json = False


@dataclass(kw_only=True)
class Predict(Deciding):
    """Predict every row of a file, in its order, or every picture."""

    model: ModelFile
    data: Annotated[str, _argument(_DATA, "DATA")]
    more: Annotated[
        list[str] | None, _argument("More pictures, or folders of them.", "[MORE]...")
    ] = None
    output: Annotated[
        Path | None,
        _option(".csv, .tsv or .parquet; else standard output.", "--output", "-o", metavar="FILE"),
    ] = None
    keep_columns: Annotated[bool, _option("Copy the input's columns.", "--keep-columns")] = False
    explain: Annotated[
        int | None, _option("Name the N columns that weigh most in each row.", min=1, metavar="N")
    ] = None
    pictures: Annotated[
        Path | None, _option("With --explain, draw each image's reasons here.", metavar="FOLDER")
    ] = None
    threads: Threads = None


@dataclass(kw_only=True)
class Export(Command):
    """Write a model as an ONNX file, which other languages can serve."""

    model: ModelFile
    file: Annotated[Path, _argument("The file to write.", "FILE.onnx")]
    known_text_only: Annotated[
        bool, _option("Do not read rare and new names by their spelling.", "--known-text-only")
    ] = False


@dataclass(kw_only=True)
class Demo(Command):
    """Learn handwritten digits, with no download, and write a report and a picture."""

    report: Annotated[Path, _option("The report.", metavar="FILE")] = Path("downslope-demo.html")
    picture: Annotated[Path, _option("The picture.", metavar="FILE")] = Path("downslope-demo.png")
    model: Annotated[Path, _option("The model.", metavar="FILE")] = Path("downslope-demo.downslope")
    epochs: Epochs = None
    seed: Seed = 0
    threads: Threads = None
    json: Json = False
