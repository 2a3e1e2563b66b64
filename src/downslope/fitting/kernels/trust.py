"""The rules of a trust region, for a single fit in NumPy and for many in a kernel alike.

They are those of Moré, "The Levenberg–Marquardt algorithm: implementation and theory" (1978).
"""

from downslope._compiled.policy import part

_POOR = 0.25  # The radius shrinks if a step gains under this share of its promise,
_GOOD = 0.75  # and grows if it gains over this share.
_SHRINKAGE = 0.25
_GROWTH = 2.0
DAMPINGS = 30  # The damping is sought this often at most,
NEAR_RADIUS = 1.05  # until the step is within this factor of the radius.


@part
def is_poor(fall: float, promise: float) -> bool:
    return not fall > _POOR * promise


@part
def next_radius(radius: float, length: float, fall: float, promise: float) -> float:
    """After a step of this length, by which the cost should have fallen by `promise`."""
    if is_poor(fall, promise):
        return _SHRINKAGE * min(length, radius)
    is_held_back = NEAR_RADIUS * length > radius and fall > _GOOD * promise
    return _GROWTH * radius if is_held_back else radius


@part
def next_damping(damping: float, length: float, radius: float, shortening: float) -> float:
    """Newton's step on 1/length − 1/radius. `shortening` is −d log(length) / d damping."""
    return damping + (length / radius - 1) / shortening
