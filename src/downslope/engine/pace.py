"""Whether a team of threads is faster than one, found out by timing both as the run goes.

No rule can know: other programs take cores, and two cores may or may not share a cache. Results
have the same bits either way, so the choice is free.
"""

import functools
import math
from collections.abc import Hashable

# Work is counted in multiplications of the forward pass.
_WORK_IN_A_TRIAL = 2e7  # about a millisecond
_WORK_IN_A_CALL = 1e9  # a few hundredths of a second, so that Ctrl-C is answered soon
_WORK_AROUND_A_STEP = 20_000
_WORK_FOR_A_TEAM = 4e6  # in a call; less does not repay waking the helpers
# The wait for the next trial, as a multiple of the time that the last one lost. It grows furthest
# while the team is the favourite, since one thread seldom gets faster.
_SHORTEST_WAIT, _WAIT_GROWTH, _LONGEST_WAIT = 4, 4, {True: 1024, False: 32}
_LEAST_LOSS = 0.1  # of a trial's time, so that a tie does not change sides at every call
_LONG_ENOUGH = 0.003  # seconds; a short call that took longer was held up, which is evidence too
_PATIENCE, _WORK_IN_A_SPIN = 30_000, 200  # about a millisecond, and as long as a step takes


class Pace:
    """Says whether the next call should use the `team`, and how many `steps` it should take.

    The slower side gets a trial now and then. One thread's trial is short. The team's is a whole
    call: a helper may need milliseconds to wake, and a team that loses seldom loses by much.
    """

    def __init__(self, step_work: int, has_team: bool) -> None:
        self._trial = max(1, int(_WORK_IN_A_TRIAL / (step_work + _WORK_AROUND_A_STEP)))
        self._longest = max(1, int(_WORK_IN_A_CALL / (step_work + _WORK_AROUND_A_STEP)))
        self.team, self.steps = has_team, self._longest
        self.patience = _PATIENCE + step_work // _WORK_IN_A_SPIN  # see `driver.Job`
        self._has_team, self._favourite, self._step_work = has_team, has_team, step_work
        self._seconds = {True: 0.0, False: math.inf}  # for a step, with and without the team
        self._until_trial, self._wait = 0.0, _SHORTEST_WAIT

    def wants_team(self, steps: int) -> bool:
        return self.team and steps * self._step_work >= _WORK_FOR_A_TEAM

    def report(self, team: bool, steps: int, seconds: float) -> None:
        if not self._has_team or not steps or (2 * steps < self._trial and seconds < _LONG_ENOUGH):
            return
        self._seconds[team] = seconds / steps
        faster = self._seconds[True] < self._seconds[False]
        if team != self._favourite:
            longer = min(_WAIT_GROWTH * self._wait, _LONGEST_WAIT[faster])
            self._wait = longer if faster == self._favourite else _SHORTEST_WAIT
            lost = max(seconds - steps * self._seconds[faster], _LEAST_LOSS * seconds)
            self._favourite, self._until_trial = faster, self._wait * lost
        else:
            self._until_trial = self._until_trial - seconds if faster == team else 0.0
        self.team = self._favourite if self._until_trial > 0 else not self._favourite
        if self.team:
            self.steps = self._longest
        else:
            left = int(self._until_trial / self._seconds[False])
            self.steps = min(self._trial + max(0, left), self._longest)


@functools.lru_cache(64)
def pace_of(job: Hashable, step_work: int, threads: int) -> Pace:
    """One for each kind of job, so that many short runs learn as one long one would."""
    return Pace(step_work, threads > 1)
