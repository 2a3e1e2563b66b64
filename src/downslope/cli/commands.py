"""The commands. Each loads only the part of the workflow that it uses, and only when it runs."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from downslope.cli.app import app, argument, as_typed, command, option
from downslope.cli.terminal import Printer, in_option_names, warn
from downslope.workflow.options import Evaluating, Fitting, Predicting, Training

__all__ = ["app"]

_DATA = (
    "CSV, TSV, Parquet, xlsx, .npz, a folder of pictures or MNIST files, or - for standard input."
)
Data = Annotated[str, argument(_DATA, "DATA")]
ModelFile = Annotated[str, argument("A model saved by train, or from Python.", "MODEL")]


@command("demo", group=Training, only=("epochs", "seed", "threads"))
def demo(
    options: Training,
    printer: Printer,
    report: Annotated[Path, option("The report.", metavar="FILE")] = Path("downslope-demo.html"),
    picture: Annotated[Path, option("The picture.", metavar="FILE")] = Path("downslope-demo.png"),
    model: Annotated[Path, option("The model.", metavar="FILE")] = Path("downslope-demo.downslope"),
) -> None:
    """Learn handwritten digits, with no download, and write a report and a picture."""
    from downslope.workflow.demo import learn_digits

    options = replace(options, target="digit", report=report, model=model)
    learn_digits(picture, options, printer)


@command(
    "train penguins.csv --target species --model penguins.downslope",
    "train sales.xlsx --target price --drop notes --report report.html",
    "train pictures/ --report report.html",
    "train mnist/ --layers 256 --epochs 8",
    group=Training,
)
def train(options: Training, printer: Printer, data: Data) -> None:
    """Train a model, and score it on rows that it has not seen.

    The file's format is detected, and the network is chosen from the data, unless options say
    otherwise. Without --model, it is saved in a new file named after the data.
    """
    from downslope.workflow.destinations import new_model_path
    from downslope.workflow.experiments import run_experiment

    options.model = options.model or new_model_path(data)
    run_experiment(data, options, printer)


@command(
    "evaluate penguins.downslope labelled.csv",
    "evaluate forecast.csv --target sold --predicted guess --loss huber",
    group=Evaluating,
)
def evaluate(
    options: Evaluating,
    printer: Printer,
    model: Annotated[str, argument("A model, or a table of predictions.", "MODEL")],
    data: Annotated[str | None, argument(_DATA, "[DATA]")] = None,
) -> None:
    """Score a model on labelled rows, or score predictions made elsewhere."""
    from downslope.workflow import evaluating

    evaluating.evaluate(model, data, options, printer)


@command(
    "predict penguins.downslope new.csv --keep-columns -o result.csv",
    "predict prices.downslope new.csv --interval 0.9 --explain 3",
    "predict pictures.downslope new/ holiday.jpg",
    group=Predicting,
)
def predict(
    options: Predicting,
    model: ModelFile,
    data: Data,
    more: Annotated[
        list[str] | None, argument("More pictures, or folders of them.", "[MORE]...")
    ] = None,
    output: Annotated[
        Path | None,
        option(".csv, .tsv or .parquet; else standard output.", "--output", "-o", metavar="FILE"),
    ] = None,
) -> None:
    """Predict every row of a file, in its order, or every picture."""
    from downslope.cli.writers import write_table
    from downslope.data.notes import Notes
    from downslope.workflow.destinations import require_writable
    from downslope.workflow.predicting import predictions

    output, paths = None if output == Path("-") else output, [data, *(more or ())]
    require_writable({"--output": output}, [model, *paths])
    with (notes := Notes()).gathering():
        write_table(predictions(model, paths, options, notes), output)
    for sentence in notes.sentences():
        warn(f"note: {in_option_names(sentence)}")


@command("export penguins.downslope penguins.onnx")
def export(
    model: ModelFile,
    file: Annotated[Path, argument("The file to write.", "FILE.onnx")],
    known_text_only: Annotated[
        bool, option("Do not read rare and new names by their spelling.", "--known-text-only")
    ] = False,
) -> None:
    """Write a model as an ONNX file, which other languages can serve."""
    from downslope.workflow import exporting

    exporting.export(model, file, known_text_only)


@command(
    'fit enzyme.csv "rate ~ Vm * conc / (K + conc)" --plot fit.png',
    'fit decay.xlsx "counts ~ A * exp(-t / tau) + B" --by sample --shared tau',
    group=Fitting,
)
def fit(
    options: Fitting,
    printer: Printer,
    data: Annotated[str, argument("CSV, TSV, Parquet, xlsx, or - for standard input.", "DATA")],
    formula: Annotated[str, argument("Such as y ~ a * x + b.", "FORMULA", parser=as_typed)],
    output: Annotated[
        Path | None,
        option("Write the estimates: .csv, .tsv or .parquet.", "--output", "-o", metavar="FILE"),
    ] = None,
) -> None:
    """Fit a formula to a table by least squares, and give each estimate with its interval.

    Names that are not columns are parameters. A formula may use + - * / ^, brackets, pi, and
    functions such as exp, log, sqrt and sin. Backticks mark a column whose name could be misread.
    """
    from downslope.cli.writers import write_table
    from downslope.workflow.destinations import require_writable
    from downslope.workflow.fitting import fit_formula

    require_writable({"`output`": output, "`plot`": options.plot}, [data])
    table = fit_formula(data, formula, options, printer)
    if output:
        write_table(iter([table.to_polars()]), output)
