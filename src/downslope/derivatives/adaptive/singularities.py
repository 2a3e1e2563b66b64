"""Recognising jumps, kinks and cusps among the fits of one search.

A singularity at the point looks the same under any magnification: fits at two steps have
proportional spectra, and their residuals differ by a power of the steps' ratio. The power is 0
for a jump and 1 for a kink. A narrow feature, or a kink that is merely close, looks like that
too from afar, but a finer fit then shows less residual than the power predicts.
"""

import math
from itertools import combinations, pairwise

from downslope.derivatives.adaptive.polynomial import PolynomialFit
from downslope.derivatives.adaptive.stencils import DISTINCT

# A finer fit refutes a singularity if it has under this share of the predicted residual.
_REFUTING_SHARE = 0.1
# A tail is more than rounding at this multiple of it, and more than noise at this one.
_ABOVE_ROUNDING, _ABOVE_NOISE = 5, 10
# Cosines between two spectra of one singularity. Noise can mimic a jump, so that needs more.
_ALIKE, _ALIKE_LONE_JUMP, _ALIKE_JUMP = 0.99, 0.999, 0.9995
# A jump's spectrum is nearly level: all of it is within this factor of its tail.
_LEVEL_SPECTRUM = 10
# How far a measured power may be from 0, and from another whole number, and still be taken for it.
_JUMP_POWER_SLACK, _POWER_SLACK = 0.02, 0.08
# A lone jump has no neighbour within this share of the scale, a tail within this factor of the
# noise that it mimics, and the same height at both steps to within this share.
_LONE_REACH, _MIMICKED, _SAME_HEIGHT = 1e-3, 30, 0.05


def find_singularity(
    fits: list[PolynomialFit], noise: float, resolution: float
) -> tuple[float, PolynomialFit] | None:
    """Return the power of the singularity and a fit that shows it, if there is one.

    Fits that are constant over less than `resolution` prove nothing: 1 + x does not change there.
    """
    fits = sorted(
        (fit for fit in fits if fit.variation or fit.step > resolution), key=lambda fit: fit.step
    )
    found = []
    for index, (fine, coarse) in enumerate(pairwise(fits)):
        power = _shared_power(fine, coarse, noise)
        if power is not None and not any(
            closer.noise < _REFUTING_SHARE * fine.tail * (closer.step / fine.step) ** power
            for closer in fits[:index]
        ):
            found.append((power, fine))
    # At steps of a few units in the last place, rounding of the points blurs the power.
    return min(found, key=lambda item: item[0] % 1 != 0, default=None)


def show_lone_jump(fits: list[PolynomialFit], noise: float, scale: float) -> bool:
    """Whether what looks like this noise is one jump, with no other in a good part of `scale`."""
    return any(
        coarse.step > max(_LONE_REACH * scale, DISTINCT * fine.step)
        and fine.tail < _MIMICKED * noise
        and abs(coarse.tail - fine.tail) < _SAME_HEIGHT * fine.tail
        and _likeness(fine.spectrum[4:], coarse.spectrum[4:]) > _ALIKE_LONE_JUMP
        for fine, coarse in combinations(sorted(fits, key=lambda fit: fit.step), 2)
    )


def _shared_power(fine: PolynomialFit, coarse: PolynomialFit, noise: float) -> float | None:
    distinct = coarse.step > DISTINCT * fine.step
    if not (
        distinct
        and all(
            fit.is_rough and fit.tail > _ABOVE_ROUNDING * fit.rounding for fit in (fine, coarse)
        )
    ):
        return None
    power = (math.log(coarse.tail) - math.log(fine.tail)) / (
        math.log(coarse.step) - math.log(fine.step)
    )
    if abs(power) < _JUMP_POWER_SLACK:
        # Noise has this power too, so the likeness must be too close to be chance.
        first, second = fine.spectrum[2:], coarse.spectrum[2:]
        is_jump = (
            _likeness(first, second) > _ALIKE_JUMP
            and math.hypot(*second) < _LEVEL_SPECTRUM * coarse.tail
        )
        return 0.0 if is_jump else None
    if power < 0 or _likeness(fine.spectrum[4:], coarse.spectrum[4:]) < _ALIKE:
        return None
    if coarse.tail < _ABOVE_NOISE * min(noise, fine.tail):
        return None
    return round(power) if power > 0.5 and abs(power - round(power)) < _POWER_SLACK else power


def _likeness(first: list[float], second: list[float]) -> float:
    """The cosine of the angle between two spectra."""
    first_size, second_size = math.hypot(*first), math.hypot(*second)
    return sum(a / first_size * (b / second_size) for a, b in zip(first, second, strict=True))
