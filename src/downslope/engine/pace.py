"""Whether a team of threads is faster than one, found out by timing both as the run goes.

No rule can know: other programs take cores, and two cores may or may not share a cache. Results
have the same bits either way, so the choice is free.
"""

import functools
from collections.abc import Hashable

# Work is counted in multiplications of the forward pass.
_WORK_IN_A_TRIAL = 4e7  # a millisecond or two
_WORK_IN_A_CALL = 7e8  # a few hundredths of a second, so that Ctrl-C is answered soon
_WORK_AROUND_A_STEP = 20_000
_SHORTEST_WAIT, _LONGEST_WAIT = 2, 64  # between trials, in their own lengths
_LONG_ENOUGH = 0.003  # seconds
_WORK_FOR_A_TEAM = 4e6  # in a call; less does not repay waking the helpers
_PATIENCE, _WORK_IN_A_SPIN = 30_000, 200  # about a millisecond, and as long as a step takes
_CLOSE = 1.3  # Between times as near as this, changing sides often would cost more than it gains.
_WAKING = 0.85  # A core that has just woken is slow, so the team's short calls get a discount.


class Pace:
    """Says whether the next call should use the `team`, and how many `steps` it should take."""

    def __init__(self, step_work: int, has_team: bool) -> None:
        self._trial = max(1, int(_WORK_IN_A_TRIAL / (step_work + _WORK_AROUND_A_STEP)))
        self._longest = max(1, int(_WORK_IN_A_CALL / (step_work + _WORK_AROUND_A_STEP)))
        self.team, self.steps = has_team, self._trial if has_team else self._longest
        self.patience = _PATIENCE + step_work // _WORK_IN_A_SPIN  # see `driver.Job`
        self._has_team, self._favourite, self._step_work = has_team, has_team, step_work
        self._seconds: dict[bool, float] = {}  # for a step, with and without the team
        self._streak, self._since_trial, self._wait = self._trial, 0, _SHORTEST_WAIT

    def wants_team(self, steps: int) -> bool:
        return self.team and steps * self._step_work >= _WORK_FOR_A_TEAM

    def report(self, team: bool, steps: int, seconds: float) -> None:
        if not self._has_team or not steps or (2 * steps < self._trial and seconds < _LONG_ENOUGH):
            return
        is_trial = team != self._favourite
        self._seconds[team] = seconds / steps * (_WAKING if team and is_trial else 1)
        faster = min(self._seconds, key=self._seconds.__getitem__)
        is_close = max(self._seconds.values()) < _CLOSE * self._seconds[faster]
        if faster != self._favourite and not is_close:
            # One hiccup may have decided that, so calls start short and the loser is soon retried.
            self._favourite, self._streak, self._wait = faster, self._trial, _SHORTEST_WAIT
            self._since_trial = 0
        elif is_trial or faster != self._favourite:
            self._favourite, self._since_trial = faster, 0
            self._wait = min(2 * self._wait, _LONGEST_WAIT)
        else:
            self._since_trial += steps
            self._streak = min(4 * self._streak, self._longest)
        left = self._wait * self._trial - self._since_trial
        if len(self._seconds) < 2 or left <= 0:
            self.team, self.steps = not faster, self._trial
        else:
            self.team, self.steps = faster, min(self._streak, max(left, self._trial))


@functools.lru_cache(64)
def pace_of(job: Hashable, step_work: int, threads: int) -> Pace:
    """One for each kind of job, so that many short runs learn as one long one would."""
    return Pace(step_work, threads > 1)
