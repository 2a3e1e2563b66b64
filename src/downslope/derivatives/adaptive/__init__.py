"""The adaptive method: choosing a step for each derivative, and judging the result.

`driver` settles the easy entries in a `batch`, and gives each of the others a `search`. A search
takes an `initial_step`, fits a `polynomial` on one of the `stencils`, and goes on by `narrowing`
and `widening`. Its `trials` then reveal `singularities` and `quantization`.
"""
