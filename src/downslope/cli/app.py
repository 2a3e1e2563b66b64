"""The parser that Typer makes of the commands, with the examples in their help."""

from dataclasses import fields
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from downslope import __version__
from downslope.cli.arguments import Command, Debug, Demo, Evaluate, Export, Predict, Reading, Train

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


class _OwnOptionsFirst(TyperCommand):
    """The options for reading a file come first in the classes, but are the least often needed."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        shared = {field.name for field in fields(Reading)}
        self.params.sort(key=lambda parameter: parameter.name in shared)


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
    app.command(
        _command.__name__.lower(),
        cls=_OwnOptionsFirst,
        short_help=str(_command.__doc__).splitlines()[0],
        epilog=_epilog(_examples),
    )(_command)
