"""Profiles: one variable is held at other values, and the rest are fitted again."""

import math
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.problem.values import Sample
from downslope.verification.criterion import Criterion, Optimum

_TOLERANCE = 1e-4  # of an interval's end, in standard errors
_SEARCH_STEPS = 60
# Each trial is at most this many times further out than the last, so that the others can follow.
_GROWTH = 3
# A profile that is still within the interval this many first steps away is taken to have no end.
_ENDLESS = 1e6
_LEVELLED = 1e-3  # So is one that has risen, and changes by this share while its distance doubles.
_RISEN = 0.1  # as a root of the deviance
_FIRST_STEP = 0.3  # as a share of its size, for a variable that has no standard error
_PARABOLIC = 0.3  # the share by which the deviance may differ from a parabola's
_LOWER_OPTIMUM = 0.01  # a fall of the deviance that is more than the fits' own tolerance


class Profile(NamedTuple):
    """At each of `values`, the deviance, whose root is what `critical_value` gives at an end.

    It is twice the fall of the log-likelihood. For least squares that is the rise of χ²; without
    `sigma`, it is the rise of the sum of squares over the estimated variance.
    """

    values: Array
    deviances: Array


class Profiler:
    """The profile of variable `index`. A rise of the criterion by `unit` is a deviance of 1."""

    def __init__(
        self, criterion: Criterion, optimum: Optimum, index: int, unit: float, covariances: Array
    ) -> None:
        """`covariances` are those of this variable with each."""
        self._criterion, self._optimum, self._index, self._unit = criterion, optimum, index, unit
        self._free = np.arange(len(optimum.x)) != index
        variance, self.centre = covariances[index], float(optimum.x[index])
        known = 0 < variance < math.inf
        self._error = (
            math.sqrt(variance)
            if known
            else _FIRST_STEP * float(criterion.parameters.sizes(optimum.x)[index])
        )
        self._tangent = np.nan_to_num(covariances / variance, posinf=0, neginf=0) * known
        self._points = {self.centre: Sample(optimum.x, optimum.value)}
        self._is_smoothed = known and optimum.information and optimum.information.is_smoothed

    def deviance(self, entry: float) -> float:
        if self._is_smoothed:  # new fits would stop at jumps, so this is the surface's profile
            return ((entry - self.centre) / self._error) ** 2
        if entry not in self._points:
            self._points[entry] = self._criterion.refit(
                self._optimum, self._start(entry), self._free
            )
        found = self._points[entry]
        deviance = (found.value - self._optimum.value) / self._unit
        if deviance < -_LOWER_OPTIMUM - self._optimum.resolution / self._unit:
            raise RuntimeError(
                "the profile found a better fit, so this one was only a local optimum; fit again"
                f" from x0 = {self._criterion.parameters.shaped(found.x)!r}"
            )
        return max(deviance, 0.0)

    def end(self, side: int, root: float) -> float:
        """Where the deviance first reaches `root`², or else the bound, which may be infinite."""
        box = self._optimum.box
        bound = float((box.upper if side > 0 else box.lower)[self._index])
        room = abs(bound - self.centre)
        # The root of the deviance is nearly straight, so secants of it converge in a few steps.
        inner, outer = (0.0, 0.0), (math.inf, math.inf)
        last, distance = inner, root * self._error
        # Unless the tangent leads about as high as a parabola would, the first trial goes halfway.
        tangent_end = self._criterion.value(self._optimum.x + side * distance * self._tangent)
        rise = (tangent_end - self._optimum.value) / self._unit
        distance /= 1 if abs(rise - root * root) < _PARABOLIC * root * root else 2
        for _ in range(_SEARCH_STEPS):
            distance = min(distance, room)
            entry = bound if distance == room else self.centre + side * distance
            trial = distance, math.sqrt(self.deviance(entry))
            # On an asymptote the other variables would soon overflow, which is no true end.
            has_levelled = abs(trial[1] - last[1]) < _LEVELLED * (last[1] - _RISEN)
            is_endless = distance > _ENDLESS * self._error
            is_endless |= has_levelled and distance > 2 * last[0]
            if trial[1] < root and (distance == room or is_endless):
                return bound
            inner, outer = (trial, outer) if trial[1] < root else (inner, trial)
            rise = trial[1] - last[1]
            guess = distance + (root - trial[1]) * (distance - last[0]) / rise if rise else math.nan
            is_inside = inner[0] <= guess <= outer[0]
            if abs(trial[1] - root) < _TOLERANCE or outer[0] - inner[0] < _TOLERANCE**2 * distance:
                return self.centre + side * min(guess if is_inside else distance, room)
            if outer[0] == math.inf:
                distance = min(guess, _GROWTH * distance) if is_inside else _GROWTH * distance
            else:
                distance = guess if inner[0] < guess < outer[0] else (inner[0] + outer[0]) / 2
            last = trial
        return self.centre + side * (outer[0] if outer[0] < math.inf else room)

    def scan(self, root: float, count: int) -> Profile:
        """The profile between the ends for this `root`; a side without one gets a few errors."""
        ends = [self.end(side, root) for side in (-1, 1)]
        reach = _GROWTH * root * self._error
        low, high = (
            end if math.isfinite(end) else self.centre + math.copysign(reach, end) for end in ends
        )
        values = np.union1d(np.linspace(low, high, count), [self.centre])
        for entry in sorted(values.tolist(), key=lambda entry: abs(entry - self.centre)):
            self.deviance(entry)
        return Profile(values, np.array([self.deviance(entry) for entry in values.tolist()]))

    def _start(self, entry: float) -> Array:
        """The best of the nearest point inward on the profile, and the curves through it."""
        low, high = sorted((self.centre, entry))
        inward = [
            key
            for key, found in self._points.items()
            if low <= key <= high and found.value < math.inf
        ]
        nearest, *others = (
            self._points[key].x for key in sorted(inward, key=lambda key: abs(key - entry))
        )
        starts = [nearest.copy(), nearest + (entry - nearest[self._index]) * self._tangent]
        if others:  # A variable may change by equal amounts, or by equal ratios.
            share = (entry - nearest[self._index]) / (nearest - others[0])[self._index]
            ratios = np.where(nearest * others[0] > 0, nearest / others[0], 1.0)
            starts[1:] = nearest + share * (nearest - others[0]), nearest * ratios**share
        starts = [*map(self._optimum.box.clip, starts)]
        for start in starts:
            start[self._index] = entry
        return min(starts, key=self._criterion.value)
