import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from downslope.cli import main

SMALL = [
    "--epochs",
    "30",
    "--layers",
    "16",
    "--networks",
    "1",
    "--learning-rate",
    "0.02",
    "--threads",
    "1",
]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def refused(self, *words):
        lines = [line for line in self.err.splitlines() if not line.startswith("Compiling")]
        assert self.status != 0
        assert len(lines) == 1, self.err
        assert all(word in lines[0] for word in words), self.err


@pytest.fixture
def training_options():
    return SMALL


@pytest.fixture
def run(capfd, tmp_path, monkeypatch, training_options):
    monkeypatch.chdir(tmp_path)

    def call(line, *more):
        command, *rest = [*line.split(), *more]
        status = main([command, *(training_options if command == "train" else []), *rest])
        return Result(status, *capfd.readouterr())

    return call


@pytest.fixture
def plants(tmp_path):
    """plants.csv, whose kind and price follow from the other columns."""
    rng = np.random.default_rng(0)
    height, wet = rng.normal(50, 10, 300).round(1), rng.random(300) < 0.5
    soil = rng.choice(["clay", "sand", "peat"], 300)
    score = (height - 50) / 10 + 1.5 * wet - 1.5 * (soil == "sand")
    frame = pd.DataFrame(
        {
            "height": height,
            "watered": np.where(wet, "Yes", "No"),
            "soil": soil,
            "day": pd.date_range("2024-01-01", periods=300).strftime("%Y-%m-%d"),
            "kind": np.where(score > 0, "tall", "low"),
            "price": (1000 * (5 + score + rng.normal(0, 0.1, 300))).round(2),
        }
    )
    frame.to_csv(tmp_path / "plants.csv", index=False)
    return frame


@pytest.fixture
def trained(run, plants):
    """The JSON of a run that saved m.downslope."""
    return run("train plants.csv --target kind --drop price --model m.downslope --json").json
