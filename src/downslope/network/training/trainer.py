"""A whole run: what happens between its epochs, when it ends, and which weights it keeps."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from downslope._checks import Array, InputError
from downslope.descent.curves import Finding, blow_up_limit, read_curve, read_validation
from downslope.descent.schedules import rates_at
from downslope.network.network import Network
from downslope.network.rows import Rows
from downslope.network.stepper import AnyLoss
from downslope.network.training.checkpoint import CheckpointEntry
from downslope.network.training.datasets import spread_sample
from downslope.network.training.epochs import EpochRunner
from downslope.network.training.findings import glance, with_causes
from downslope.network.training.history import History, KeptWeights, TrainingState
from downslope.network.training.rate_search import rate_adviser
from downslope.network.training.regularization import running_average, shrink_inputs
from downslope.network.training.validation import EpochScorer

_ROWS_IF_SUSPECTED = 1024  # on which to test the final weights, if the curve looks blown up
_OUTPUTS_IF_SUSPECTED = 1 << 22  # fewer rows of a network with very many outputs
# Such a curve counts only if those weights are worse than the best by more than ordinary drift:
_DRIFT_BY_NOISE = 0.5  # of the loss, where batches or dropout make the steps noisy
_DRIFT_NEAR_ZERO = 0.01  # of all that the network had learned, since a tiny loss doubles easily
_SAME_RATE = 1e-12  # leaves room for the last bits of a cosine
_OVERFLOW = "The last step blew the weights up."


@dataclass(eq=False, kw_only=True)
class Trainer:
    """One call to `train`, whose arguments these are. The network changes when an epoch ends."""

    runner: EpochRunner
    scorer: EpochScorer | None
    loss: AnyLoss
    epochs: int
    sparsity: float
    weight_averaging: float
    early_stopping: bool
    patience: int | None
    callback: Callable[[History], bool | None] | None
    checkpoint: CheckpointEntry | None

    def __post_init__(self) -> None:
        self.network = self.runner.stepper.network
        self.history = History(self.runner.steps_per_epoch)
        self._start = self.network.values.copy()
        self._kept = KeptWeights(fallback=self._start)
        self._is_fresh = True  # so its starting weights are an initialisation

    def carry_on(self, state: TrainingState) -> None:
        """Begin with an earlier run's moments and shuffling."""
        self.runner.restore(state)
        self._is_fresh = False

    def resume(self, history: History, values: Array | None = None) -> None:
        """Take up this same run where `history` ends, from the network's `values` at that time."""
        state, steps = history.state, len(history.loss)
        if state is None or steps != history.epochs * self.runner.steps_per_epoch:
            raise InputError(
                "resume needs the history of the same run, stopped at the end of an epoch; to"
                " train on from anywhere else, pass state=history.state"
            )
        self.runner.restore(state, steps)
        self.runner.limit = blow_up_limit(history.loss[0]) if steps else None
        kept = state.kept or self._kept
        values = kept.latest if values is None else values
        if values is not None:
            self.network.values = values
        self._kept, self._is_fresh = kept._replace(latest=None), False
        self.history = History.from_tree(history.compacted().to_tree())
        self.history.status, self.history.outcome = "running", ""
        self.history.report([])

    def run(self) -> History:
        if self.checkpoint and (saved := self.checkpoint.file.load(self.checkpoint.key)):
            earlier, runner = History.from_tree(saved["history"]), self.runner
            # The fingerprint has only a sample of the schedule.
            steps = np.arange(len(earlier.loss))
            rates = rates_at(runner.optimizer.learning_rate, steps, runner.total_steps)
            if not np.allclose(rates, earlier.learning_rate, rtol=_SAME_RATE, atol=0):
                self.checkpoint.file.refuse(" (its learning rates)")
            self.resume(earlier, saved["values"])
        history = self.history
        history.state = self._state
        try:
            while history.status == "running" and not self._is_over():
                self._epoch()
        except KeyboardInterrupt as interruption:
            history.status, history.interruption = "interrupted", interruption.with_traceback(None)
        self._conclude()
        return history

    def _state(self) -> TrainingState:
        return self.runner.state(self._kept)

    def _is_over(self) -> bool:
        done = self.history.epochs
        out_of_patience = self.patience and done - self.history.best_epoch >= self.patience
        return done >= self.epochs or bool(out_of_patience)

    def _epoch(self) -> None:
        history = self.history
        try:
            result = self.runner.run(history)
        except KeyboardInterrupt:
            self.runner.commit()
            raise
        if result.opening_loss <= self._kept.fallback_loss:
            self._kept = self._kept._replace(
                fallback=self.network.values.copy() if history.epochs else self._start,
                fallback_loss=result.opening_loss,
                fallback_epoch=history.epochs,
            )
        if result.ending == "diverged" or not self.runner.commit():
            history.status = "diverged"
        elif result.ending == "cancelled":
            history.status = "interrupted"
        else:
            history.epoch_loss.append(result.loss)
            self._evaluate(self._regularized())
            self._save_and_call_back()

    def _regularized(self) -> Network:
        """Apply the lasso. Returns the network that this epoch offers: itself, or its average."""
        history = self.history
        if self.sparsity:
            rates = history.learning_rate[-history.steps_per_epoch :]
            shrink_inputs(self.network, self.sparsity * float(rates.sum()))
        if not self.weight_averaging:
            return self.network
        average = running_average(
            self._kept.average, self.network.values, self.weight_averaging, history.epochs
        )
        self._kept, self._spare.values = self._kept._replace(average=average), average
        return self._spare

    @functools.cached_property
    def _spare(self) -> Network:
        """A second network, to try other weights in."""
        return self.network.copy()

    def _evaluate(self, candidate: Network) -> None:
        history = self.history
        if self.scorer:
            self.scorer.record(candidate, history)
        if not self.early_stopping:
            history.best_epoch = history.epochs
            return
        score, kept = history.validation_score[-1], self._kept
        # Patience counts from the best epoch, and a tie is no gain. Otherwise the later one wins.
        is_better = score > kept.best_score if self.patience else score >= kept.best_score
        if is_better or kept.best is None:
            self._kept = kept._replace(best=candidate.values.copy(), best_score=score)
            history.best_epoch = history.epochs

    def _save_and_call_back(self) -> None:
        # Saving comes first, in case the callback never returns, and again if it moves a weight.
        saved = self._save(now=self._is_over())
        before = self.network.values.copy() if saved and self.callback else None
        stop = self.callback and self.callback(self.history)
        if before is not None and not np.array_equal(before, self.network.values):
            self._save(now=True)
        if stop:
            self.history.status = "stopped"

    def _save(self, now: bool) -> bool:
        def snapshot() -> dict[str, Any]:
            return {"values": self.network.values.copy(), "history": self.history.to_tree()}

        entry = self.checkpoint
        return entry is not None and entry.file.save(entry.key, snapshot, now=now)

    def _conclude(self) -> None:
        history, stepper = self.history, self.runner.stepper
        rate = float(history.learning_rate.max(initial=0))
        findings = read_curve(history.loss, rate=rate, noisy=self._is_noisy)
        blow_up = next((finding for finding in findings if finding.kind == "diverged"), None)
        outputs = None if history.status == "diverged" else self._tested(blow_up is not None)
        if outputs is None:
            lower = float(f"{rate / 10:.1g}")
            findings = [blow_up or Finding.about_rate("diverged", _OVERFLOW, rate, lower)]
            self._roll_back()
        else:
            findings = [finding for finding in findings if finding is not blow_up]
            if 0 < history.best_epoch <= history.epochs / 2:  # Held-out rows wanted no more speed.
                findings = [finding for finding in findings if finding.kind != "too_slow"]
            curves = history.epoch_loss, history.validation_loss
            findings += read_validation(*curves, kept_best=self.early_stopping)
            self._keep_chosen_weights()
        start = self._start if self._is_fresh else None
        findings = with_causes(findings, self.network, stepper.rows, start, outputs)
        advise = None
        if any(finding.suggested_learning_rate for finding in findings):
            advise = rate_adviser(self.runner, self._start, self.loss, rate)
        history.report(findings, advise)

    @property
    def _is_noisy(self) -> bool:
        return self.runner.steps_per_epoch > 1 or self.runner.stepper.is_random

    def _tested(self, suspected: bool) -> list[Array] | None:
        """A `glance` at the final weights' outputs, or None if those weights have blown up.

        No step's loss has seen the last update, and a noisy curve alone must not undo a run.
        """
        stepper, limit = self.runner.stepper, self.runner.limit
        sample, outputs = glance(self.network, stepper.rows)
        if limit is None:
            return outputs
        logits = outputs[-1].reshape(sample.used, -1)
        if suspected and self._kept.fallback is not None:
            self._spare.values = self._kept.fallback
            count = min(_ROWS_IF_SUSPECTED, 1 + _OUTPUTS_IF_SUSPECTED // self.network.n_outputs)
            sample = spread_sample(stepper.rows, count)
            earlier, logits = (net.logits(sample, 1) for net in (self._spare, self.network))
            best = self._loss(sample, earlier)
            earlier[:] = earlier.mean(axis=0)  # as from a network that ignores its inputs
            learned = self._loss(sample, earlier) - best
            limit = best + max(
                _DRIFT_BY_NOISE * abs(best) * self._is_noisy, _DRIFT_NEAR_ZERO * learned
            )
        return outputs if self._loss(sample, logits) <= limit else None

    def _loss(self, rows: Rows, logits: Array) -> float:
        stepper = self.runner.stepper
        with np.errstate(all="ignore"):
            losses = stepper.objective.weighted_losses(logits, stepper.targets.take(rows.subset))
            return float(losses.sum(dtype=float)) / rows.used

    def _roll_back(self) -> None:
        history, kept = self.history, self._kept
        # A best epoch that the blow-up had already reached is no place to go back to.
        if kept.best is not None and history.best_epoch <= kept.fallback_epoch:
            self.network.values = kept.best
        else:
            assert kept.fallback is not None
            self.network.values, history.best_epoch = kept.fallback, kept.fallback_epoch
        epoch = history.best_epoch
        weights = f"weights from the end of epoch {epoch}" if epoch else "starting weights"
        history.status, history.state = "diverged", None
        history.outcome = f"Training diverged, so the network keeps its {weights}."

    def _keep_chosen_weights(self) -> None:
        history, kept = self.history, self._kept
        if (chosen := kept.average if kept.best is None else kept.best) is not None:
            self._kept = kept._replace(latest=self.network.values.copy())
            self.network.values = chosen
        history.state = self._state()
        history.status = "finished" if history.status == "running" else history.status
        epochs = "1 epoch" if history.epochs == 1 else f"{history.epochs} epochs"
        outcome = f"{history.status.capitalize()} after {epochs}"
        if kept.best is not None:
            outcome += f"; epoch {history.best_epoch} was best"
        elif history.epoch_loss:
            outcome += f", at a training loss of {history.epoch_loss[-1]:.4g}"
        history.outcome = f"{outcome}."
