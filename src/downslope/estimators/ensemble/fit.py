"""One call to `fit` or `fit_stream`, from the user's rows to a trained model."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from downslope._checks import Array, InputError
from downslope.data.encoding import Encoder
from downslope.estimators.defaults.recipe import Defaults, Plan, Recipe
from downslope.estimators.ensemble import inputs
from downslope.estimators.ensemble.combining import calibrated, compare_trials
from downslope.estimators.ensemble.evidence import keep_evidence
from downslope.estimators.ensemble.folds import FoldData, FoldSource, validation_splits
from downslope.estimators.ensemble.jobs import MemberJob, new_member, with_recipe
from downslope.estimators.ensemble.pool import MemberPool, progress_bar
from downslope.estimators.ensemble.scoring import needs_given_rows, scorer_for, take_rows
from downslope.estimators.labels import Labels, class_weights, without_wild
from downslope.estimators.member import Member
from downslope.estimators.model import Model
from downslope.estimators.settings import EstimatorSettings, parameters_to_tree
from downslope.network.training.checkpoint import Checkpoint, fingerprint
from downslope.network.training.datasets import Dataset

_FREE_PARAMETERS = ("threads", "n_jobs", "verbose")  # They do not change the result.


class EnsembleBuilder:
    """`model` is new, or a copy of `earlier`. It gets its trained members even after Ctrl-C.

    `defaults` makes the `Defaults` from the rows, the model and a seed. `as_estimator`
    wraps a model for a scorer.
    """

    def __init__(
        self,
        settings: EstimatorSettings,
        X: object,
        labels: Labels,
        sample_weight: object,
        *,
        earlier: Model | None,
        new_encoder: Callable[[object], Encoder],
        defaults: Callable[[Dataset, Model, int], Defaults],
        as_estimator: Callable[[Model], object],
    ) -> None:
        self._settings, self._as_estimator = settings, as_estimator
        labels, sample_weight = without_wild(X, labels, sample_weight)
        self._X, self._y = X, labels.y
        parameters, loss = settings.parameters, settings.loss
        self.seed, self._checkpoint = settings.new_seed(), None
        if parameters["checkpoint"] is not None:
            self._checkpoint = Checkpoint(parameters["checkpoint"], self.seed)
            if parameters["random_state"] is None:
                self.seed = self._checkpoint.seed
        if earlier is None:
            self.model, encoded = inputs.new_model(
                new_encoder(X), X, labels, sample_weight, loss, self.seed
            )
        else:
            self.model = inputs.continued_model(earlier, labels, loss)
            encoded = earlier.encoder.transform(X)
        dataset = inputs.dataset_for(self.model, encoded, labels, sample_weight, loss)
        _require_some_weight(dataset)
        self._by_class = None
        if (class_weight := parameters.get("class_weight")) is not None:
            totals = self.model.targets.class_totals(dataset.y, dataset.weights)
            self._by_class = class_weights(class_weight, self.model.targets, totals)
        self.dataset = inputs.with_class_weights(dataset, self._by_class)
        _require_some_weight(self.dataset)
        self._defaults = defaults(dataset, self.model, self.seed)
        self.keeps_given_rows = needs_given_rows(parameters["scoring"])
        self.has_trained = False

    def encode(self, X: object, labels: Labels, sample_weight: object = None) -> Dataset:
        """Further rows, encoded and weighted like the first."""
        model, loss = self.model, self._settings.loss
        labels, sample_weight = without_wild(X, labels, sample_weight)
        dataset = inputs.dataset_for(model, model.encoder.transform(X), labels, sample_weight, loss)
        return inputs.with_class_weights(dataset, self._by_class)

    def plan(self, rows: int | None = None) -> Plan:
        """The user's settings over the defaults for so many rows, by default those in hand."""
        defaults = self._defaults.plan(rows or self.dataset.rows.used, self._settings.choices)
        return self._settings.applied_to_plan(defaults)

    def folds(self, fraction: float, groups: object = None, time: object = None) -> FoldSource:
        """Each fold holds out another `fraction` of the rows."""

        def given(held: Array) -> tuple[object, Array]:
            return take_rows(self._X, held) if self.keeps_given_rows else None, self._y[held]

        return validation_splits(
            self.dataset, self.model, fraction, groups=groups, time=time, given=given
        )

    def own_validation(self, X: object, labels: Labels, sample_weight: object) -> FoldSource:
        """Every network trains on all the rows, and is judged on these."""
        training, validation = self.folds(0)(0).training, self.encode(X, labels, sample_weight)
        split = FoldData(training, validation, X if self.keeps_given_rows else None, labels.y)
        return lambda fold: split

    def train(self, plan: Plan, split: FoldSource) -> None:
        """Give `model` its members, and the evidence for its intervals and explanations."""
        with progress_bar(self._settings.parameters["verbose"]) as progress:
            self._train(plan, split, progress)
            keep_evidence(self.model, self.dataset, split, self._settings.parameters["threads"])

    def _train(
        self, plan: Plan, split: FoldSource, progress: Callable[[float], None] | None
    ) -> None:
        job_for, earlier = functools.partial(self._job, split), self.model.members
        rivals = plan.recipes if not earlier and split(0).validation else plan.recipes[:1]
        # About half of the networks are trials, in which every rival holds out the same rows.
        folds = max(1, plan.networks // (2 * len(rivals))) if len(rivals) > 1 else plan.networks
        if earlier:
            members = {f"{i}": self._continued(m, rivals[0]) for i, m in enumerate(earlier)}
        else:
            members = self._new_members(itertools.product(rivals, range(folds)))
        self._claim_checkpoint(plan, job_for(next(iter(members.values()))))
        expected = len(earlier) or max(plan.networks, len(members))
        pool = MemberPool(self._settings, job_for, self._checkpoint, progress, expected)
        try:
            pool.train(members)
            has_trials = len(rivals) > 1 and not pool.stopped
            results = self._after_trials(pool, plan.networks, job_for) if has_trials else None
        except KeyboardInterrupt:
            self._adopt(pool.results(), split)
            raise
        self._adopt(results or pool.results(), split)

    def _after_trials(
        self, pool: MemberPool, networks: int, job_for: Callable[[Member], MemberJob]
    ) -> list[Member] | None:
        """Train the rest as the trials suggest. Returns the ensemble, unless that was stopped."""
        trials = [trial for trial in pool.results() if trial]
        found = compare_trials(trials, networks, job_for, self.model, self._settings)
        kept = [trial for trial in trials if trial.recipe in found.shares.keys() - found.too_long]
        taken = Counter(trial.recipe for trial in kept)
        places = found.places(taken, networks)
        added = list((places - taken).elements())
        recipes = [self._settings.applied_to(found.adapted(recipe)) for recipe in added]
        rest = self._new_members(zip(recipes, itertools.count(trials[-1].fold + 1)))
        pool.train(rest)
        if pool.stopped:
            return None
        members = [*kept, *(pool.trained[key] for key in rest)]
        return [
            replace(
                member.at_last_epoch() if found.keeps_last else member,
                weight=found.shares[origin] / places[origin],
            )
            for member, origin in zip(members, [*(m.recipe for m in kept), *added], strict=True)
        ]

    def _new_members(self, places: Iterable[tuple[Recipe, int]]) -> dict[str, Member]:
        biases = self.model.targets.starting_biases(self.dataset.y, self.dataset.weights)
        return {
            f"{position}.{fold}": new_member(
                recipe,
                fold,
                defaults=self._defaults,
                model=self.model,
                biases=biases,
                loss=self._settings.loss,
            )
            for position, (recipe, fold) in enumerate(places)
        }

    def _continued(self, member: Member, default: Recipe) -> Member:
        """For a warm start: the schedule follows these rows, and the user's changes apply."""
        recipe = replace(
            member.recipe,
            max_iter=default.max_iter,
            batch_size=default.batch_size,
            n_iter_no_change=default.n_iter_no_change,
            weight_decay=min(member.recipe.weight_decay, default.weight_decay),  # for more steps
            # The default has no lasso if this fit is too short for it.
            sparsity=member.recipe.sparsity if default.sparsity else 0.0,
        )
        return with_recipe(member, self._settings.applied_to(recipe))

    def _job(self, splitter: FoldSource, member: Member) -> MemberJob:
        split, settings = splitter(member.fold), self._settings
        loss = self.model.targets.training_loss(settings.loss, member.recipe.label_smoothing)
        scorer = scorer_for(settings.parameters["scoring"], self.model, split, self._as_estimator)
        return MemberJob(member, loss, split.training, split.validation, scorer)

    def _claim_checkpoint(self, plan: Plan, job: MemberJob) -> None:
        if self._checkpoint:
            parameters = parameters_to_tree(self._settings.parameters)
            settings = (
                {name: value for name, value in parameters.items() if name not in _FREE_PARAMETERS},
                (plan, self.seed, self.model.targets.to_tree(), self.model.encoder.to_dict()),
                [member.network.values for member in self.model.members],
            )
            network, score = job.member.network, job.monitor if job.scorer else None
            digest = fingerprint(settings, network, job.training, job.validation, job.loss, score)
            self._checkpoint.claim(digest)

    def _adopt(self, results: Sequence[Member | None], split: FoldSource) -> None:
        """Make a model of the members that finished, or else of those that began."""
        model, parameters = self.model, self._settings.parameters
        results = [member and replace(member, last_values=None) for member in results]
        begun = [member for member in results if member]
        if not begun:
            return
        finished = [m for m in begun if m.history and m.history.status != "interrupted"]
        is_new = not model.members
        if not is_new:  # A warm start that was cut short loses no network.
            model.members = [new or old for new, old in zip(results, model.members, strict=True)]
        else:
            model.members = finished or begun
        history = model.members[0].history
        assert history is not None
        model.loss_curve = model.loss_curve + history.epoch_loss
        model.validation_curve = model.validation_curve + history.validation_loss
        self.has_trained = True
        if model.task != "regression" and parameters["calibrate"]:
            model.targets = calibrated(model, finished, split, parameters["threads"])
            if is_new or model.targets.doubt:  # A warm start keeps to its model's ways.
                training = split(0).training
                rows = training.rows.used if isinstance(training, Dataset) else sum(training.sizes)
                model.targets = model.targets.doubting(rows)


def _require_some_weight(dataset: Dataset) -> None:
    if dataset.weights is not None and not dataset.weights.any():
        raise InputError("every sample weight is zero, so there is nothing to learn from")
