"""One self-contained HTML page about a run."""

from importlib.resources import files
from pathlib import Path

import jinja2

from downslope import __version__
from downslope.report import sections
from downslope.report.charts import FRAME
from downslope.report.run import Run
from downslope.report.scores import NAMES, formatted
from downslope.storage import replacing


def write_report(path: Path, run: Run, log: list[tuple[str, str]], command: str) -> None:
    """`log` has the headings and sentences that `command` printed."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    folder, inputs = files("downslope.report"), sections.inputs(run)
    page = environment.from_string((folder / "page.html").read_text("utf-8")).render(
        style=(folder / "page.css").read_text("utf-8"),
        version=__version__,
        frame=FRAME,
        run=run,
        metrics=[
            (NAMES[name], formatted(name, value), formatted(name, run.baseline[name]))
            for name, value in run.metrics.items()
        ],
        cautions=[text for heading, text in log if heading == "Warning"] + run.history.findings,
        training=sections.training_charts(run),
        confusion=sections.confusion(run) if run.labels else None,
        fit=[sections.calibration(run)] if run.labels else sections.fit_charts(run),
        inputs=inputs,
        mistakes=sections.mistakes(run, [name for name, *_ in inputs.get("bars", [])]),
        log=log,
        command=command,
    )
    with replacing(path) as partial:
        partial.write_text(page, "utf-8", "surrogateescape")
