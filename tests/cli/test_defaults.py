import numpy as np
import pandas as pd
import pytest

import downslope as ds


@pytest.mark.parametrize("row", range(4))
def test_an_outlier_is_left_out_of_training_but_never_of_the_score(run, tmp_path, row):
    x = np.random.default_rng(0).normal(size=400)
    y = np.where(np.arange(400) == row, 999999, 100 + 10 * x)
    frame = pd.DataFrame({"x": x, "y": y})
    frame.to_csv(tmp_path / "d.csv", index=False)
    found = run("train d.csv --target y --test-fraction 0.5 --model m --json").json
    (warning,) = [text for text in found["warnings"] if "far from" in text]
    assert warning.endswith(f"such as 999999: row {row + 2}")
    assert found["test_rows"] == 200
    assert (found["metrics"]["rmse"] > 10_000) == ("decided by" in warning)
    assert abs(ds.load("m").predict(frame[4:]) - y[4:]).mean() < 2


def test_effort_reaches_the_estimator(run, plants):
    assert run("train plants.csv --target kind --effort 0.2 --model m").status == 0
    assert ds.load("m").effort == 0.2
    run("train plants.csv --target kind --effort 0").refused("effort")
