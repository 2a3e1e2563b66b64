"""The parser that Typer makes of the commands, with the examples in their help."""

from typing import Annotated

import typer

from downslope import __version__
from downslope.cli.arguments import Command, Debug, Demo, Evaluate, Export, Predict, Train

_EXAMPLES: dict[type[Command], list[str]] = {
    Demo: ["demo"],
    Train: [
        "train penguins.csv --target species --model penguins.downslope",
        "train sales.xlsx --target price --drop notes --report report.html",
        "train pictures/ --report report.html",
        "train mnist/ --layers 256 --epochs 8",
    ],
    Evaluate: [
        "evaluate penguins.downslope labelled.csv",
        "evaluate forecast.csv --target sold --predicted guess --loss huber",
    ],
    Predict: [
        "predict penguins.downslope new.csv --keep-columns -o result.csv",
        "predict prices.downslope new.csv --interval 0.9 --explain 3",
        "predict pictures.downslope new/ holiday.jpg",
    ],
    Export: ["export penguins.downslope penguins.onnx"],
}


def _epilog(examples: list[str]) -> str:
    return "\n".join(["\b", "Examples:", *(f"  downslope {example}" for example in examples)])


def _show_version(asked: bool) -> None:
    if asked:
        print(f"downslope {__version__}")
        raise typer.Exit


app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,  # Rich's tables double the time that help takes.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=_epilog([examples[0] for examples in _EXAMPLES.values()]),
)


@app.callback()
def _downslope(
    version: Annotated[
        bool,
        typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True),
    ] = False,
    debug: Debug = False,
) -> None:
    """Train small neural networks on tables and images."""


# Each class is its own parser: Typer reads the fields as options, and returns an instance.
for _command, _examples in _EXAMPLES.items():
    app.command(_command.__name__.lower(), epilog=_epilog(_examples))(_command)
