"""One self-contained HTML page about a run."""

from importlib.resources import files
from pathlib import Path

import jinja2

from downslope._version import __version__
from downslope.evaluation.scores.wording import number
from downslope.report import performance, sections
from downslope.report.effects import effects
from downslope.report.run import Run
from downslope.storage import replacing


def write_report(path: Path, run: Run, log: list[tuple[str, str]], command: str) -> None:
    """`log` has the headings and sentences that `command` printed."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    folder, inputs, card = files("downslope.report"), sections.inputs(run), run.card
    telling = [name for name, *_ in inputs.get("bars", [])]
    page = environment.from_string((folder / "page.html").read_text("utf-8")).render(
        style=(folder / "page.css").read_text("utf-8"),
        version=__version__,
        run=run,
        verdict=run.assessment.verdict,
        metrics=sections.headline(run),
        cautions=[text for heading, text in log if heading in ("Warning", "Unseen")],
        charts=performance.charts(run),
        thresholds=performance.thresholds(card),
        confusion=performance.confusion(card) if card.labels else None,
        classes=performance.classes(card),
        number=number,
        inputs=inputs,
        effects=effects(run, telling),
        mistakes=sections.mistakes(run, telling),
        training=sections.training_charts(run),
        log=log,
        command=command,
    )
    with replacing(path) as partial:
        partial.write_text(page, "utf-8", "surrogateescape")
