"""The parser that Typer makes of each command's own arguments and the workflow's options."""

import inspect
import sys
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Annotated, Any, TypeAlias

import typer

from downslope._version import __version__
from downslope.cli.terminal import Printer
from downslope.workflow.options import TEXT_FORMS, Help, Reading, names, options_of

Command: TypeAlias = Callable[..., None]

_KEYWORD = inspect.Parameter.KEYWORD_ONLY
_JSON = ("json", bool, Help("Print one JSON object and nothing else."), False)
_DEBUG = ("debug", bool, Help("Show the traceback of an error."), False)
_EXAMPLES = "\b\nExamples:"  # The first line keeps Typer from rewrapping the rest.
_LIST_FORMS = ("N,N", "A=X")  # one word here, and a tuple or a dict in Python

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,  # Rich's tables double the time that help takes.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=_EXAMPLES,
)


def option(text: str, *flags: str, **more: Any) -> Any:
    return typer.Option(*flags, help=text, show_default=False, **more)


def argument(text: str, metavar: str, **more: Any) -> Any:
    return typer.Argument(help=text, metavar=metavar, show_default=False, **more)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"downslope {__version__}")
        raise typer.Exit


@app.callback()
def _downslope(
    version: Annotated[
        bool, option("Print the version.", "--version", callback=_show_version, is_eager=True)
    ] = False,
    debug: Annotated[bool, option(_DEBUG[2].text, "--debug")] = False,
) -> None:
    """Train small neural networks on tables and images, and fit curves."""


def command(
    *examples: str, group: type[Reading] | None = None, only: Collection[str] = ()
) -> Callable[[Command], None]:
    """Register a function as a command.

    A `group` of options, or `only` some of them, fills its `options`. If it takes a `printer`, it
    gets --json. Parsing returns the call unmade, since Typer would take over Ctrl-C and errors.
    """

    def register(function: Command) -> None:
        shared = [o for o in options_of(group) if o[0] in only or not only] if group else []
        own = dict(inspect.signature(function).parameters)
        has_printer, _ = own.pop("printer", None), own.pop("options", None)

        def call(line: str, debug: bool, **given: Any) -> None:
            if group:
                typed = [(name, about, given.pop(name)) for name, _, about, _ in shared]
                given["options"] = group(**{entry[0]: _value(*entry) for entry in typed})
            if has_printer:
                given["printer"] = Printer(line, given.pop("json"))
            function(**given)
            if has_printer:
                given["printer"].close()

        def parse(**given: Any) -> Command:
            return partial(call, **given)

        flags = [*shared, _JSON, _DEBUG] if has_printer else [*shared, _DEBUG]
        parameters = [*own.values(), *(_parameter(*flag) for flag in flags)]
        parse.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        text, lines = str(function.__doc__), [f"\n  downslope {example}" for example in examples]
        summary, epilog = text.splitlines()[0], _EXAMPLES + "".join(lines)
        app.command(function.__name__, help=text, short_help=summary, epilog=epilog)(parse)
        app.info.epilog = f"{app.info.epilog}{lines[0]}"

    return register


def _parameter(name: str, kind: Any, about: Help, default: Any) -> inspect.Parameter:
    if kind == Sequence[str] or about.form == "A=X":  # These may be repeated.
        kind, default = list[str] | None, None
    elif kind is Any or about.form in _LIST_FORMS:
        kind = str | None
    flags = [f"--{name.replace('_', '-')}"] if kind is bool else []  # with no --no-… beside it
    parser = as_typed if about.form in (*TEXT_FORMS, *_LIST_FORMS) else None
    flag = option(
        about.text, *flags, metavar=about.form, min=about.least, max=about.most, parser=parser
    )
    return inspect.Parameter(name, _KEYWORD, default=default, annotation=Annotated[kind, flag])


def as_typed(given: str) -> str:
    """Under an ASCII locale, Python leaves the bytes of other letters undecoded."""
    if sys.getfilesystemencoding() == "ascii":
        return given.encode(errors="surrogateescape").decode(errors="replace")
    return given


def _value(name: str, about: Help, given: Any) -> Any:
    """What was typed, as the value that Python would give."""
    from downslope._checks import InputError

    try:
        if given is not None and about.form == "N,N":
            return tuple(map(int, given.replace(",", " ").split()))
        if given and about.form == "A=X":
            if (name, *given) == ("class_weight", "balanced"):
                return "balanced"
            pairs = (pair.rsplit("=", 1) for pair in names(*given))
            return {label: float(number) for label, number in pairs}
    except ValueError:
        typed = given if isinstance(given, str) else ",".join(given)
        raise InputError(f"`{name}` cannot be {typed!r}. It takes: {about.text}") from None
    return names(*given) if given and about.form == "A,B" else given
