"""The cost of one step of `minimize` beside one of `torch.optim`, with a cheap gradient.

Run: python -m benchmarks.minimize_steps
"""

import numpy as np
import torch

import downslope as ds
from benchmarks.timing import best_seconds, duration, print_table

STEPS = 10_000  # the default for minimize
TORCH_STEPS = 300
RULES = {
    "SGD": (ds.SGD(1e-4), torch.optim.SGD, {}),
    "momentum": (ds.SGD(1e-4, momentum=0.9), torch.optim.SGD, {"momentum": 0.9}),
    "Adam": (ds.Adam(1e-4), torch.optim.Adam, {}),
}


def ours(optimizer, curvatures):
    """A whole call, with its checks, its path and its diagnosis, divided by its steps."""

    def run():
        result = ds.minimize(
            lambda x: curvatures * x @ x / 2,
            np.ones(len(curvatures)),
            grad=lambda x: curvatures * x,
            optimizer=optimizer,
            max_steps=STEPS,
        )
        assert result.steps == STEPS

    return best_seconds(run) / STEPS


def torch_step(rule, options, curvatures, autograd):
    """A bare loop that records and checks nothing."""
    x = torch.ones(len(curvatures), dtype=torch.float64, requires_grad=True)
    optimizer = rule([x], lr=1e-4, **options)
    halves = torch.from_numpy(curvatures / 2)
    x.grad = torch.zeros_like(x)
    shared_x, shared_gradient = x.detach().numpy(), x.grad.numpy()

    def with_autograd():
        for _ in range(TORCH_STEPS):
            optimizer.zero_grad()
            (halves * x @ x).backward()
            optimizer.step()

    def with_numpy():
        for _ in range(TORCH_STEPS):
            np.multiply(curvatures, shared_x, out=shared_gradient)
            optimizer.step()

    return best_seconds(with_autograd if autograd else with_numpy, repeats=3) / TORCH_STEPS


def rows():
    for size in (2, 100):
        curvatures = np.linspace(0.5, 1, size)
        for name, (optimizer, rule, options) in RULES.items():
            cells = [name, size, duration(step := ours(optimizer, curvatures))]
            for autograd in (True, False):
                theirs = min(
                    torch_step(rule, options | {"fused": fused}, curvatures, autograd)
                    for fused in (False, True)
                )
                cells += [duration(theirs), f"{step / theirs:.2f}"]
            yield cells


if __name__ == "__main__":
    torch.set_num_threads(1)
    print_table(
        [
            "Rule",
            "Variables",
            "minimize",
            "torch.optim with autograd",
            "Ratio",
            "torch.optim given the NumPy gradient",
            "Ratio",
        ],
        rows(),
    )
