"""Recognising jumps, kinks and cusps among the fits of one search.

A singularity at the point looks the same under any magnification: fits at two steps have
proportional spectra, and their residuals differ by a power of the steps' ratio. The power is 0
for a jump and 1 for a kink. A narrow feature, or a kink that is merely close, looks like that
too from afar, but a finer fit then shows less residual than the power predicts.
"""

import math
from itertools import combinations, pairwise

from downslope.derivatives.fits import Fit


def find_singularity(fits: list[Fit], noise: float, resolution: float) -> tuple[float, Fit] | None:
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
            closer.noise < 0.1 * fine.tail * (closer.step / fine.step) ** power
            for closer in fits[:index]
        ):
            found.append((power, fine))
    # At steps of a few units in the last place, rounding of the points blurs the power.
    return min(found, key=lambda item: item[0] % 1 != 0, default=None)


def show_lone_jump(fits: list[Fit], noise: float, scale: float) -> bool:
    """Whether what looks like this noise is one jump, with no other in a good part of `scale`."""
    return any(
        coarse.step > max(1e-3 * scale, 1.5 * fine.step)
        and fine.tail < 30 * noise
        and abs(coarse.tail - fine.tail) < 0.05 * fine.tail
        and _likeness(fine.spectrum[4:], coarse.spectrum[4:]) > 0.999
        for fine, coarse in combinations(sorted(fits, key=lambda fit: fit.step), 2)
    )


def _shared_power(fine: Fit, coarse: Fit, noise: float) -> float | None:
    distinct = coarse.step > 1.5 * fine.step
    if not (
        distinct and all(fit.is_rough and fit.tail > 5 * fit.rounding for fit in (fine, coarse))
    ):
        return None
    power = (math.log(coarse.tail) - math.log(fine.tail)) / (
        math.log(coarse.step) - math.log(fine.step)
    )
    if abs(power) < 0.02:
        # Noise has this power too, so the likeness must be too close to be chance.
        first, second = fine.spectrum[2:], coarse.spectrum[2:]
        is_jump = _likeness(first, second) > 0.9995 and math.hypot(*second) < 10 * coarse.tail
        return 0.0 if is_jump else None
    if power < 0 or _likeness(fine.spectrum[4:], coarse.spectrum[4:]) < 0.99:
        return None
    if coarse.tail < 10 * min(noise, fine.tail):
        return None
    return round(power) if power > 0.5 and abs(power - round(power)) < 0.08 else power


def _likeness(first: list[float], second: list[float]) -> float:
    """The cosine of the angle between two spectra."""
    first_size, second_size = math.hypot(*first), math.hypot(*second)
    return sum(a / first_size * (b / second_size) for a, b in zip(first, second, strict=True))
