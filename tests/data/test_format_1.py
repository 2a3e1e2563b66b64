"""Models that release 0.1.0 saved give the predictions that it gave.

Two came from its command line and one from Python, all on one generated table. Beside each is what
that release predicted for rows.csv.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import downslope as ds
from downslope.cli import main

FOLDER = Path(__file__).parent / "format_1"
ROWS = FOLDER / "rows.csv"
pytestmark = pytest.mark.filterwarnings("ignore::downslope.data.notes.DataWarning")


@pytest.mark.parametrize("name", ["classes", "numbers"])
def test_from_the_command_line(tmp_path, name):
    expected = pd.read_csv(
        FOLDER / f"{name}.csv", dtype={"prediction": str} if name == "classes" else {}
    )
    model = ds.load(FOLDER / f"{name}.downslope")
    model.save(tmp_path / "again")
    for path in (FOLDER / f"{name}.downslope", tmp_path / "again"):
        assert main(["predict", str(path), str(ROWS), "-o", str(tmp_path / "out.csv")]) == 0
        found = pd.read_csv(tmp_path / "out.csv", dtype=expected.dtypes.to_dict())
        pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=1e-5)
        assert main(["evaluate", str(path), str(ROWS)]) == 0
    frame = pd.read_csv(ROWS, sep=";", dtype=str, keep_default_na=False)
    np.testing.assert_allclose(model.predict(frame), expected.prediction.astype(float), atol=1e-3)


def test_from_python():
    frame = pd.read_csv(ROWS, sep=";", keep_default_na=False, dtype={"code": str, "grade": str})
    frame["seen"] = pd.to_datetime(frame.id * 40, unit="D", utc=True)
    found = ds.load(FOLDER / "frame.downslope").predict(frame)
    # The first row has "ULM", which only the command line then took for "Ulm".
    np.testing.assert_allclose(
        found[1:], pd.read_csv(FOLDER / "frame.csv").prediction[1:], atol=1e-3
    )
