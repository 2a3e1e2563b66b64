"""Learn scikit-learn's handwritten digits."""

from pathlib import Path
from typing import Any

from downslope.data.arrays import Arrays
from downslope.data.targets import Target
from downslope.report.pictures import write_overview
from downslope.workflow.destinations import require_writable, writing
from downslope.workflow.experiments import run_experiment
from downslope.workflow.options import Training
from downslope.workflow.sources import ArraySource
from downslope.workflow.transcript import Transcript


class _Digits(ArraySource):
    def image_encoder(self, X: Any, target: Target) -> None:
        """The demo trains the dense networks that a table gets."""


def learn_digits(picture: Path, options: Training, transcript: Transcript) -> None:
    from sklearn.datasets import load_digits

    outputs = {"`picture`": picture, "`report`": options.report, "`model`": options.model}
    require_writable(outputs, [])
    digits = load_digits()
    arrays = Arrays(digits.data, digits.target, None, None, digits.images.shape[1:])
    result = run_experiment(
        _Digits("scikit-learn's handwritten digits", arrays), options, transcript
    )
    with writing(picture):
        write_overview(picture, result.details)
    transcript.say("Picture", str(picture), picture=str(picture))
