"""Train a model's networks side by side: in threads, or wherever joblib sends them."""

import threading
from collections.abc import Callable, Iterator, Mapping

from downslope._checks import InputError
from downslope._compiled.threads import map_in_threads, thread_count
from downslope.estimators.ensemble.jobs import MemberJob
from downslope.estimators.member import Member
from downslope.estimators.settings import EstimatorSettings
from downslope.network import History
from downslope.network.training.checkpoint import Checkpoint, CheckpointEntry
from downslope.storage import from_tree, to_tree


def _team_sizes(members: int, at_once: int, threads: int) -> Iterator[int]:
    """The threads of each member. Those that run at once share them all, in the last round too."""
    for start in range(0, members, at_once):
        running = min(at_once, members - start)
        yield from ((threads + place) // running for place in range(running))


def _run(
    key: str, job: MemberJob, settings: EstimatorSettings
) -> tuple[str, Member, KeyboardInterrupt | None]:
    return key, *job.run(settings, threads=settings.parameters["threads"])


class MemberPool:
    """Trains members under keys that stay the same when a fit is run again.

    `trained` has every member that has begun, also after Ctrl-C. `job_for` is called only when a
    member's turn comes, since a job holds a list of rows.
    """

    def __init__(
        self,
        settings: EstimatorSettings,
        job_for: Callable[[Member], MemberJob],
        checkpoint: Checkpoint | None,
        progress: Callable[[float], None] | None,
        expected: int,  # about how many members in all, for the progress
    ) -> None:
        self._settings, self._job_for, self._checkpoint = settings, job_for, checkpoint
        self._progress, self._expected = progress, expected
        self._shares: dict[str, float] = {}
        self._cancel = threading.Event()
        self._keys: list[str] = []
        self.trained: dict[str, Member] = {}
        self.stopped = False  # by the user's callback

    def train(self, members: Mapping[str, Member]) -> None:
        self._keys += members
        waiting = {}
        for key, member in members.items():
            if self._checkpoint and (saved := self._checkpoint.load(key)):
                self.trained[key] = from_tree(Member, saved)
                self._report(key, 1.0)
            else:
                waiting[key] = member
        if self._settings.parameters["n_jobs"] in (None, 1):
            self._in_threads(waiting)
        else:
            self._through_joblib(waiting)

    def results(self) -> list[Member | None]:
        """Every member given so far, in order: trained, or None if it has not begun."""
        return [self.trained.get(key) for key in self._keys]

    def _in_threads(self, members: Mapping[str, Member]) -> None:
        if len(members) == 1:
            [(key, member)] = members.items()
            self._train_here(key, member, self._settings.parameters["threads"])
            return
        threads = thread_count(self._settings.parameters["threads"])
        # Whole networks need no barriers, so they are the better way to fill the cores.
        at_once = 1 if self._settings.runs_users_code else max(1, min(threads, len(members)))
        teams = dict(zip(members, _team_sizes(len(members), at_once, threads), strict=True))
        busy = {key: threading.Lock() for key in members}

        def work(key: str) -> None:
            try:
                with busy[key]:
                    if not (self.stopped or self._cancel.is_set()):
                        self._train_here(key, members[key], teams[key])
            except BaseException:
                self._cancel.set()
                raise

        try:
            map_in_threads(work, members, at_once)
        except BaseException:  # Ctrl-C may also come while this thread only waits for the others.
            self._cancel.set()
            for lock in busy.values():
                with lock:
                    pass
            raise

    def _train_here(self, key: str, member: Member, threads: int | None) -> None:
        callback = self._settings.parameters["callback"]

        def call_back(history: History) -> bool:
            self.stopped = bool(callback(history))
            return self.stopped

        member, interruption = self._job_for(member).run(
            self._settings,
            checkpoint=CheckpointEntry(self._checkpoint, key) if self._checkpoint else None,
            threads=threads,
            callback=callback and call_back,
            progress=self._progress and (lambda share: self._report(key, share)),
            cancel=self._cancel,
        )
        self._record(key, member, interruption)

    def _through_joblib(self, members: Mapping[str, Member]) -> None:
        from joblib import Parallel, delayed

        settings, parameters = self._settings, self._settings.parameters
        if parameters["callback"]:
            raise InputError(
                "a callback cannot watch networks in other processes; leave n_jobs unset"
            )
        calls = (
            delayed(_run)(key, self._job_for(member), settings) for key, member in members.items()
        )
        # A checkpoint takes each member as it finishes. Some backends can only return a list.
        order = "generator_unordered" if self._checkpoint else "list"
        for result in Parallel(parameters["n_jobs"], return_as=order)(calls):
            self._record(*result)

    def _record(self, key: str, member: Member, interruption: KeyboardInterrupt | None) -> None:
        self.trained[key] = member
        if interruption:
            raise interruption
        if member.history and member.history.status != "interrupted":
            if self._checkpoint:
                self._checkpoint.save(key, lambda: to_tree(member), now=True)
            self._report(key, 1.0)

    def _report(self, key: str, share: float) -> None:
        self._shares[key] = share
        if self._progress:
            self._progress(min(1.0, sum(list(self._shares.values())) / self._expected))
