"""Train a model's networks side by side: in threads, or wherever joblib sends them."""

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from downslope._compiled.threads import map_in_threads, thread_count
from downslope.estimators.checkpoint import Checkpoint
from downslope.estimators.member import Lesson, Member
from downslope.network.history import History


@dataclass
class Task:
    key: str
    member: Member
    lesson: Callable[[], Lesson]  # made only when needed, since it holds a list of rows


@dataclass
class Crew:
    threads: int | None
    n_jobs: int | None
    callback: Callable[[History], bool | None] | None
    runs_users_code: bool  # which need not be safe in threads
    checkpoint: Checkpoint | None
    progress: Callable[[float], None] | None
    expected: int = 1  # networks in all, for the progress
    stopped: bool = False  # by the callback
    _done: dict[str, float] = field(default_factory=dict)

    def train(self, tasks: Sequence[Task]) -> None:
        """Train each task's member. After Ctrl-C, each has its best weights so far."""
        if self.checkpoint:
            for task in tasks:
                task.member = self.checkpoint.member(task.key) or task.member
        if self.n_jobs not in (None, 1):
            self._through_joblib(tasks)
            return
        threads = thread_count(self.threads)
        # Whole networks need no barriers, so they are the better way to fill the cores.
        at_once = 1 if self.runs_users_code else max(1, min(threads, len(tasks)))
        cancelled = threading.Event()
        work = functools.partial(self._train_one, threads=threads // at_once, cancelled=cancelled)
        try:
            map_in_threads(work, tasks, at_once)
        finally:
            cancelled.set()

    def _train_one(self, task: Task, threads: int, cancelled: threading.Event) -> None:
        def progress(share: float) -> None:
            if cancelled.is_set():
                raise KeyboardInterrupt
            self._report(task, share)

        def after_epoch(history: History) -> bool:
            # A run resumed from the epoch at which it gave up would train on.
            if self.checkpoint and not task.member.out_of_patience:
                self.checkpoint.note(task.key, task.member)
            self.stopped = bool(self.callback and self.callback(history))
            return self.stopped

        if self.stopped or cancelled.is_set():
            return
        try:
            history = task.member.train(task.lesson(), threads, after_epoch, progress).history
        except BaseException:
            cancelled.set()
            raise
        if history and history.status == "interrupted":
            if cancelled.is_set():  # Another thread has the reason.
                return
            cancelled.set()
            raise KeyboardInterrupt
        self._finish(task)

    def _through_joblib(self, tasks: Sequence[Task]) -> None:
        from joblib import Parallel, delayed

        if self.callback:
            raise ValueError(
                "a callback cannot watch networks in other processes; leave n_jobs unset"
            )
        calls = (delayed(Member.train)(t.member, t.lesson(), self.threads) for t in tasks)
        for task, member in zip(tasks, Parallel(self.n_jobs)(calls), strict=True):
            task.member = member
            self._finish(task)

    def _finish(self, task: Task) -> None:
        if self.checkpoint:
            self.checkpoint.note(task.key, task.member)
        self._report(task, 1.0)

    def _report(self, task: Task, share: float) -> None:
        self._done[task.key] = share
        if self.progress:
            self.progress(sum(list(self._done.values())) / self.expected)
