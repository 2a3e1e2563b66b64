"""The reading of a loss curve, shared by `minimize` and `train`."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from downslope._checks import Array

# Wide, because the first mini-batch can be a lucky one and a real blow-up passes any limit soon.
_BLOW_UP = 1e10
_BLOCKS, _TRUSTED_WIDTH = 12, 8  # the blocks of a curve, and the steps that make a level steady
_STANDARD_ERRORS = 4.0
_BARELY = 0.05  # of the starting loss: a smaller fall is no progress
_SLOWLY = 0.2  # of the starting loss: a smaller fall, still under way, is too slow
_ROUNDING = 1e-6  # of the starting loss, which may be a float32
_HUGE = 1e150  # far below the start is no fault, but arithmetic on such a curve would overflow
# Factors for the rate: after a blow-up, after swings, and the limits for a crawl.
_AFTER_BLOW_UP, _AFTER_SWINGS, _LEAST_RAISE, _MOST_RAISE = 0.1, 0.3, 3.0, 100.0
_FEWEST_LOSSES, _FEWEST_EPOCHS = 4, 5  # that show a shape
_SECOND_DIFFERENCE = 1.65  # the median size of one, for noise with a deviation of 1
_ORDINARY_RISE = 0.1  # of the best validation loss
_SHORT_CURVE = 30  # steps, at which the noise is doubled: the worst may not have shown yet
# A noisy curve is above its start if this many recent losses all are, by more than the spread of
# the lowest few. A loss this many times the first needs no such care.
_RECENT, _LOWEST_FEW, _FAR_ABOVE = 32, 5, 10
# A setback counts at this share of the gain, or twice that if noisy. There were several if the
# rises add up to this many times the largest.
_SETBACK, _REPEATED = 0.1, 1.5
# A spike is this many times the ordinary loss: for noise that is slight, moderate or more, which
# are under these shares of the last loss. In small batches, a lucky first loss mimics a spike.
_SPIKES, _SLIGHT_NOISE, _MODERATE_NOISE = (1.2, 6.0, 120.0), 0.15, 0.4
_NO_BETTER, _RECOVERED = 0.9, 0.7  # the last loss as a share of the first
_STEADY = 0.35  # of a fall that is still under way, in its second half; a straight line has ½


@dataclass(frozen=True)
class Finding:
    """Something wrong with a run, in a plain sentence."""

    kind: str
    message: str
    suggested_learning_rate: float | None = None
    observation: str = field(default="", compare=False, repr=False)  # a message less its advice

    @classmethod
    def about_rate(cls, kind: str, observation: str, rate: float, suggestion: float) -> "Finding":
        """What was seen at `rate`, and the rate to try instead."""
        advice = f"The learning rate is too {'high' if suggestion < rate else 'low'}"
        return cls(kind, f"{observation} {advice}: try {suggestion:g}.", suggestion, observation)

    def __str__(self) -> str:
        return self.message


def blow_up_limit(first_loss: float) -> float:
    """The loss above which a run counts as blown up."""
    return _BLOW_UP * max(abs(float(first_loss)), 1.0)


def read_curve(
    losses: ArrayLike, *, rate: float | None = None, noisy: bool = False
) -> list[Finding]:
    """Name what is wrong with a curve of one loss for each step. A healthy curve gives [].

    The kinds are "diverged", "oscillating", "too_slow" and "plateau". With `noisy`, each loss comes
    from a different mini-batch, and only what stands clear of that noise is reported. Given the
    run's `rate`, a finding suggests the next one to try.
    """
    values = np.asarray(losses, dtype=np.float64)
    if len(values) == 0:
        return []
    fault = _blow_up(values)
    if fault is None and len(values) >= (2 * _BLOCKS if noisy else _FEWEST_LOSSES):
        curve = _Curve(values, noisy)
        fault = _climb(curve) or _swings(curve) or _collapse(curve) or _stall(curve)
    if fault is None:
        return []
    kind, observation, factor = fault
    if factor is None:
        return [Finding(kind, observation)]
    if not rate:
        direction = "high" if factor < 1 else "low"
        return [Finding(kind, f"{observation} The learning rate is too {direction}.")]
    return [Finding.about_rate(kind, observation, rate, float(f"{rate * factor:.1g}"))]


def read_validation(
    train_losses: ArrayLike, validation_losses: ArrayLike, *, kept_best: bool = False
) -> list[Finding]:
    """Report "overfitting" if the validation loss turned up while the training loss went on down.

    Each curve has one loss for each epoch. A run that `kept_best` has dealt with an ordinary rise,
    so only a loss that doubled is reported.
    """
    validation = np.asarray(validation_losses, dtype=np.float64)
    train = np.asarray(train_losses, dtype=np.float64)[: len(validation)]
    if len(validation) < _FEWEST_EPOCHS or not (
        np.isfinite(validation).all() and np.isfinite(train).all()
    ):
        return []
    best = int(validation.argmin())
    recent = max(2, len(validation) // 8)
    if best >= len(validation) - recent:
        return []
    # The lowest point is partly luck, so the rise must also stand clear of the epochs' jitter.
    late = validation[min(best, len(train) // 2) :]
    jitter = float(np.median(np.abs(np.diff(late, 2)))) / _SECOND_DIFFERENCE
    rise = validation[-recent:].min() - validation[best]
    still_learning = train[-recent:].mean() < train[best : best + recent].mean()
    ordinary = (1.0 if kept_best else _ORDINARY_RISE) * abs(validation[best])
    if not still_learning or rise <= max(ordinary, _STANDARD_ERRORS * jitter):
        return []
    advice = "Stop earlier, or add weight decay or data."
    if kept_best:
        advice = "The best epoch was kept; more weight decay or data may give a better one."
    message = (
        f"The validation loss was lowest at epoch {best + 1} ({validation[best]:.4g}) and rose to"
        f" {validation[-1]:.4g} while the training loss kept falling: the model is overfitting."
        f" {advice}"
    )
    return [Finding("overfitting", message)]


# The kind, what was seen, and the factor to apply to the rate if the rate is at fault.
_Fault = tuple[str, str, float | None]


class _Curve:
    """A curve cut into blocks, with the level of each and the mini-batch noise around it."""

    def __init__(self, values: Array, noisy: bool) -> None:
        self.values, self.noisy = values, noisy
        self.first = float(values[0])
        # Sizes are measured from zero, or from the lowest value of a loss that goes below it.
        self.bottom = min(0.0, float(values.min()))
        self.width = max(1, len(values) // _BLOCKS)
        self.blocks = values[len(values) % self.width :].reshape(-1, self.width)
        self.levels: Array = self.blocks.mean(axis=1)
        self.last = float(self.levels[-1] if noisy else values[-1])
        # Differences of neighbours see the noise and not the trend.
        jumps = np.diff(values[len(values) // 3 :])
        self.noise = math.sqrt(jumps @ jumps / (2 * len(jumps))) if noisy else 0.0
        self.noise *= 1 + _SHORT_CURVE / len(values)

    def margin(self, steps: float) -> float:
        """How far apart noise alone can put two means of so many steps."""
        return _STANDARD_ERRORS * self.noise * math.sqrt(2 / steps)


def _blow_up(values: Array) -> _Fault | None:
    tame = np.isfinite(values) & (values <= blow_up_limit(values[0]))
    tame &= np.abs(values) < _HUGE
    if tame.all():
        return None
    step = int(tame.argmin())
    if step == 0:
        return "diverged", f"The loss was {values[0]:.4g} before the first step.", None
    seen = f"The loss went from {values[0]:.4g} to {values[step]:.4g} by step {step}."
    return "diverged", seen, _AFTER_BLOW_UP


def _climb(curve: _Curve) -> _Fault | None:
    """The curve ends clearly above its start."""
    if not (_ends_higher_through_noise(curve) if curve.noisy else _ends_higher(curve)):
        return None
    return "diverged", f"The loss rose from {curve.first:.4g} to {curve.last:.4g}.", _AFTER_BLOW_UP


def _ends_higher(curve: _Curve) -> bool:
    first, half = curve.first, len(curve.values) // 2
    earlier, later, rounding = curve.values[:half], curve.values[half:], _ROUNDING * abs(first)
    is_growing = later.max() - earlier.max() > np.ptp(earlier) / 2 + rounding
    has_doubled = later.min() > first + abs(first)
    return bool(later[-2:].min() > first + rounding and (is_growing or has_doubled))


def _ends_higher_through_noise(curve: _Curve) -> bool:
    first, values, levels = curve.first, curve.values, curve.levels
    if values[len(values) // 2 :].min() > _FAR_ABOVE * max(abs(first), 1.0):
        return True
    doubled = levels[0] + max(abs(levels[0]), curve.margin(curve.width))
    if curve.width >= _TRUSTED_WIDTH and levels[-3:].min() > doubled:
        return True
    # Ranks, since the spread of a blown-up loss says nothing about that of the first batch.
    recent = np.sort(values[-min(_RECENT, 2 * len(values) // 3) :])
    gap, median = recent[0] - first, recent[len(recent) // 2]
    is_above = gap > recent[_LOWEST_FEW] - recent[0] and median > first + abs(first) / 2
    # On a curve that is falling, a low first loss was more likely a lucky batch.
    is_rising = levels[-3:].mean() > levels[:3].mean()
    return bool(is_above and (is_rising or gap > _FAR_ABOVE * abs(first)))


def _swings(curve: _Curve) -> _Fault | None:
    """Late in the run, the loss keeps giving back a good part of what it gained."""
    series = curve.levels if curve.noisy else curve.values
    late = series[len(series) // 3 :]
    gain = max(curve.first, series[0]) - late.min()
    floor = max(_SETBACK * gain, _ROUNDING * abs(curve.first))
    if curve.noisy:
        floor = max(2 * _SETBACK * gain, _BARELY * abs(series[0]), curve.margin(curve.width))
    setbacks = late - np.minimum.accumulate(late)
    repeated = np.maximum(np.diff(late), 0).sum() > _REPEATED * setbacks.max()
    if not repeated or setbacks[-max(2, len(late) // 3) :].max() <= floor:
        return None
    seen = f"The loss swings between {late.min():.4g} and {late.max():.4g} instead of settling."
    return "oscillating", seen, _AFTER_SWINGS


def _collapse(curve: _Curve) -> _Fault | None:
    """The loss shot up, and came back at best to about where it began."""
    half = len(curve.values) // 2
    earlier = curve.values[:half]
    first, last = curve.first - curve.bottom, curve.last - curve.bottom
    ordinary = max(first, curve.values[half:].max() - curve.bottom)
    # One outlying row can make one spike, but hardly two running.
    spike = np.minimum(earlier[1:], earlier[:-1]).max() - curve.bottom
    factor = _SPIKES[1] if curve.noise < _MODERATE_NOISE * last else _SPIKES[2]
    if curve.noise < _SLIGHT_NOISE * last and last > _NO_BETTER * first:
        factor = _SPIKES[0]
    moving = abs(curve.levels[-1] - curve.levels[-4]) > _BARELY * last + curve.margin(curve.width)
    if spike <= factor * ordinary or moving or last < _RECOVERED * first:
        return None
    seen = (
        f"The loss shot up from {curve.first:.4g} to {earlier.max():.4g}, then stuck at"
        f" {curve.last:.4g}."
    )
    has_diverged = last > 2 * first > 0 and curve.noise < last / 2
    return "diverged" if has_diverged else "plateau", seen, _AFTER_BLOW_UP


def _stall(curve: _Curve) -> _Fault | None:
    """The loss fell little: either it is still creeping down, or it is stuck."""
    third = len(curve.values) // 3
    start, middle, end = curve.values[-3 * third :].reshape(3, third).mean(axis=1)
    # A quick fall is over within the first few steps, so look at openings of every length.
    lengths = 4 ** np.arange(int(math.log(third, 4)) + 1)
    openings = np.cumsum(curve.values[: lengths[-1]])[lengths - 1] / lengths
    top = max(start, (openings - 3 * curve.noise / np.sqrt(lengths)).max())
    fall, margin = top - end, curve.margin(third)
    size = min(abs(top), top - curve.bottom) if curve.noisy else abs(top)
    if abs(fall) + margin >= _SLOWLY * size:
        return None
    steady = start - end > margin and middle - end > _STEADY * fall
    if steady:
        seen = f"The loss fell only from {top:.6g} to {curve.last:.6g}, and is still creeping down."
        return "too_slow", seen, min(max(0.5 * size / fall, _LEAST_RAISE), _MOST_RAISE)
    if abs(fall) + margin >= _BARELY * size:
        return None
    seen = (
        f"The loss stayed near {end:.4g} from start to end. Either the start was already about as"
        " good as it gets, or the learning rate is far off, or the gradient vanishes."
    )
    return "plateau", seen, None
