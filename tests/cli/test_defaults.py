import numpy as np
import pandas as pd
import pytest

import downslope as ds


@pytest.mark.parametrize("row", range(4))
def test_a_wild_target_is_named_on_either_side_of_the_split(run, tmp_path, row):
    x = np.random.default_rng(0).normal(size=400)
    y = np.where(np.arange(400) == row, 999999, 100 + 10 * x)
    pd.DataFrame({"x": x, "y": y}).to_csv(tmp_path / "d.csv", index=False)
    result = run("train d.csv --target y --test-fraction 0.5 --json")
    assert result.json["metrics"]["rmse"] < 2
    assert f"such as 999999: row {row + 2}" in result.out + result.err


def test_effort_reaches_the_estimator(run, plants):
    assert run("train plants.csv --target kind --effort 0.2 --model m").status == 0
    assert ds.load("m").effort == 0.2
    run("train plants.csv --target kind --effort 0").refused("effort")
