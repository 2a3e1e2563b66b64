"""The textbook's figures, and faults that users have met in other libraries."""

import numpy as np
import pytest
from numpy import inf, nan

import downslope as ds

t = np.eye(10)[3]
u = [0, 0, 0, 0.5, 0.5, 0, 0, 0, 0, 0]
a = [0.1, 0.05, 0.05, 0.6, 0, 0, 0.1, 0.1, 0, 0]
b = [0.1, 0.05, 0.05, 0, 0.6, 0, 0.1, 0.1, 0, 0]
y1 = [0.01, 0.01, 0.1, 0.3, 0.33, 0.04, 0.02, 0.05, 0.01, 0.1]
y2 = [0.3, 0.01, 0.1, 0.01, 0.04, 0.02, 0.05, 0.33, 0.01, 0.1]


@pytest.mark.parametrize(
    ("loss", "predicted", "target", "options", "expected"),
    [
        (ds.sum_squared_error, a, t, {}, 0.0975),
        (ds.sum_squared_error, a, 3, {}, 0.0975),
        (ds.sum_squared_error, b, t, {}, 0.6975),
        (ds.sum_squared_error, y1, u, {}, 0.04685),
        (ds.sum_squared_error, y2, u, {}, 0.33685),
        (ds.mean_squared_error, y1, u, {}, 0.00937),
        (ds.cross_entropy, a, t, {}, 0.5108256),
        (ds.cross_entropy, a, 3, {}, 0.5108256),
        (ds.cross_entropy, a, t, {"eps": 1e-7}, 0.5108255),
        (ds.cross_entropy, b, t, {}, inf),
        (ds.cross_entropy, b, t, {"eps": 1e-7}, 16.1180957),
        (ds.cross_entropy, u, u, {}, 0.6931472),
        (ds.cross_entropy, y1, u, {}, 1.1563177),
        (ds.cross_entropy, y2, u, {}, 3.9120230),
        (ds.cross_entropy, [a, b], [3, 3], {"eps": 1e-7}, 8.3144606),
        (ds.cross_entropy, u, y1, {"eps": 1e-10}, 8.2654720),
        (ds.cross_entropy, u, y2, {"eps": 1e-10}, 21.2184402),
        (ds.cross_entropy, [0.9, 0.1], [0.6, 0.4], {}, 0.9842503),
        (ds.cross_entropy, [a], [3], {"class_weight": {3: 2}}, 2 * 0.51082562),
        (ds.cross_entropy, [a, b], [3, 3], {"sample_weight": [2, 0]}, 0.5108256),
        (ds.binary_cross_entropy, [0, 0, 0], [1, 1, 1], {}, inf),
        (ds.sigmoid_cross_entropy, [inf, 1], [1, 0], {}, 0.6566308),
        (ds.sigmoid_cross_entropy, -inf, 0.9, {}, inf),
        (ds.softmax_cross_entropy, [-inf, 0], [0, 1], {}, 0),
        (ds.softmax_cross_entropy, [inf, 0], 0, {}, 0),
        (ds.softmax_cross_entropy, [inf, 0], 1, {}, inf),
        (ds.kl_divergence, [[0.5, 0.5]] * 3, [[0, 1]] * 3, {}, 0.6931472),
        (ds.poisson_nll, [0, 0], [0, 0], {}, 0),
        (ds.poisson_nll, 0, 1, {}, inf),
    ],
)
def test_value(loss, predicted, target, options, expected):
    value, gradient = loss.value_and_grad(predicted, target=target, **options)
    assert value == pytest.approx(expected, abs=5e-8)
    assert value == loss(predicted, target=target, **options)
    assert np.isfinite(gradient).all() if value < inf else not np.isnan(gradient).any()


def test_certainty_costs_a_plain_zero():
    for value in (
        ds.cross_entropy(np.float32([0, 1]), target=1),
        ds.binary_cross_entropy(np.float32([0, 1]), target=[0, 1]),
    ):
        assert str(value) == "0.0"


def test_a_tiny_gradient_is_not_zero():
    _, gradient = ds.sigmoid_cross_entropy.value_and_grad(37.42994775023705, target=1)
    assert gradient == pytest.approx(-5.551115e-17, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("loss", "predicted", "options", "cause"),
    [
        (ds.cross_entropy, [2.0, -1.0], {"target": 0}, "logits.*softmax_cross_entropy"),
        (ds.binary_cross_entropy, [1.5], {"target": [1]}, "logits.*sigmoid_cross_entropy"),
        (ds.cross_entropy, [0.5, 0.5], {"target": [-0.1, 1]}, "target.*negative"),
        (ds.softmax_cross_entropy, [0.5, 0.5], {"target": [-0.1, 1]}, "target.*negative"),
        (ds.cross_entropy, [a, b], {"target": [3, 10]}, "label 10 in row 1"),
        (ds.softmax_cross_entropy, [a, b], {"target": [-1, 0]}, "label -1 in row 0"),
        (ds.softmax_cross_entropy, [a, b], {"target": [1e30, 0]}, "label 1e.30 in row 0"),
        (ds.softmax_cross_entropy, [a, b], {"target": [0.5, 0]}, "whole class indices"),
        (ds.softmax_cross_entropy, [[0, nan]], {"target": [0]}, r"NaN at \[0, 1\]"),
        (ds.softmax_cross_entropy, [[nan]], {"target": [0]}, "NaN"),
        (ds.softmax_cross_entropy, [-inf, -inf], {"target": 0}, "all -inf"),
        (ds.cross_entropy, [nan, 1], {"target": 1}, "NaN"),
        (ds.huber, [1, 2], {"target": [1, nan], "sample_weight": [1, 0]}, "target contains NaN"),
        (ds.mean_squared_error, [inf], {"target": [1]}, "infinite"),
        (ds.mean_squared_error, [], {"target": []}, "empty"),
        (ds.mean_squared_error, [1, 2, 3], {"target": [[1], [2], [3]]}, "shape"),
        (ds.sum_squared_error, [[1], [2], [3]], {"target": [1, 2, 3]}, "shape"),
        (ds.mean_squared_error, [1], {"target": [1], "sample_weight": [-1]}, "negative"),
        (ds.mean_squared_error, [1], {"target": [1], "sample_weight": [0]}, "all zeros"),
        (ds.mean_squared_error, [1], {"target": [1], "sample_weight": [1, 1]}, "shape"),
        (ds.mean_squared_error, [1], {"target": [1], "reduction": "avg"}, "reduction"),
        (ds.cross_entropy, a, {"target": 3, "class_weight": [1, 2]}, "10 classes"),
        (ds.gaussian_nll, [1], {"target": [1], "variance": 0}, "above 0"),
        (ds.gaussian_nll, [1, 2], {"target": [1, 2], "variance": [1]}, "shape"),
        (ds.poisson_nll, [1], {"target": [-1]}, "negative"),
    ],
)
def test_bad_values(loss, predicted, options, cause):
    with pytest.raises(ValueError, match=cause):
        loss(predicted, **options)


def test_bad_calls():
    with pytest.raises(TypeError, match="by name"):
        ds.cross_entropy(a, t)
    with pytest.raises(TypeError, match="needs target"):
        ds.cross_entropy(a)
    with pytest.raises(TypeError, match="no option 'eps'"):
        ds.huber(a, target=a, eps=1)
    with pytest.raises(TypeError, match="text"):
        ds.cross_entropy([a], target=["cat"])
