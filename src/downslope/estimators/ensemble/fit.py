"""Train a model's networks for `fit` or `fit_stream`: trials of the recipes, then the rest."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from downslope._progress import progress_bar
from downslope.estimators.defaults.recipe import Defaults, Plan, Recipe
from downslope.estimators.ensemble.combining import calibrated, compare_trials
from downslope.estimators.ensemble.evidence import keep_evidence
from downslope.estimators.ensemble.folds import Folds
from downslope.estimators.ensemble.jobs import MemberJob, new_member, with_recipe
from downslope.estimators.ensemble.pool import MemberPool
from downslope.estimators.ensemble.scoring import scorer_for
from downslope.estimators.ensemble.setup import Setup
from downslope.estimators.member import Member
from downslope.estimators.settings import parameters_to_tree
from downslope.network.training.checkpoint import Checkpoint, fingerprint
from downslope.network.training.datasets import Dataset
from downslope.storage import to_tree

_FREE_PARAMETERS = ("threads", "n_jobs", "verbose")  # They do not change the result.


class EnsembleTrainer:
    """Gives `model` its trained members, even after Ctrl-C. `dataset` is typical of the rows."""

    def __init__(
        self,
        setup: Setup,
        dataset: Dataset,
        defaults: Defaults,
        folds: Folds,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.model, self._settings, self._dataset = setup.model, setup.settings, dataset
        self._defaults, self._folds, self._checkpoint = defaults, folds, checkpoint
        self.has_trained = False

    def train(self, plan: Plan) -> None:
        """Also keep the evidence for the model's intervals and explanations."""
        parameters = self._settings.parameters
        with progress_bar(parameters["verbose"], "Training") as progress:
            self._train(plan, progress)
            keep_evidence(self.model, self._dataset, self._folds, parameters["threads"])

    def _train(self, plan: Plan, progress: Callable[[float], None] | None) -> None:
        earlier = self.model.members
        rivals = plan.recipes if not earlier and self._folds(0).validation else plan.recipes[:1]
        # About half of the networks are trials, in which every rival holds out the same rows.
        folds = max(1, plan.networks // (2 * len(rivals))) if len(rivals) > 1 else plan.networks
        if earlier:
            members = {f"{i}": self._continued(m, rivals[0]) for i, m in enumerate(earlier)}
        else:
            members = self._new_members(itertools.product(rivals, range(folds)))
        self._claim_checkpoint(plan, self._job(next(iter(members.values()))))
        expected = len(earlier) or max(plan.networks, len(members))
        pool = MemberPool(self._settings, self._job, self._checkpoint, progress, expected)
        try:
            pool.train(members)
            has_trials = len(rivals) > 1 and not pool.stopped
            results = self._after_trials(pool, plan.networks) if has_trials else None
        except KeyboardInterrupt:
            self._adopt(pool.results())
            raise
        self._adopt(results or pool.results())

    def _after_trials(self, pool: MemberPool, networks: int) -> list[Member] | None:
        """Train the rest as the trials suggest. Returns the ensemble, unless that was stopped."""
        trials = [trial for trial in pool.results() if trial]
        found = compare_trials(trials, networks, self._job, self.model, self._settings)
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
        biases = self.model.outputs.starting_biases(self._dataset.y, self._dataset.weights)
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

    def _job(self, member: Member) -> MemberJob:
        fold, settings = self._folds(member.fold), self._settings
        loss = self.model.outputs.training_loss(settings.loss, member.recipe.label_smoothing)
        scorer = scorer_for(settings, self.model, fold)
        return MemberJob(member, loss, fold.training, fold.validation, scorer)

    def _claim_checkpoint(self, plan: Plan, job: MemberJob) -> None:
        if self._checkpoint:
            parameters = parameters_to_tree(self._settings.parameters)
            settings = (
                {name: value for name, value in parameters.items() if name not in _FREE_PARAMETERS},
                (plan, job.member.seed, to_tree(self.model.outputs), to_tree(self.model.encoder)),
                [member.network.values for member in self.model.members],
            )
            network, score = job.member.network, job.monitor if job.scorer else None
            digest = fingerprint(settings, network, job.training, job.validation, job.loss, score)
            self._checkpoint.claim(digest)

    def _adopt(self, results: Sequence[Member | None]) -> None:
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
        if model.target.kind != "regression" and parameters["calibrate"]:
            model.outputs = calibrated(model, finished, self._folds, parameters["threads"])
            if is_new or model.outputs.floor:  # Add no floor to a model that had none.
                training = self._folds(0).training
                rows = training.rows.used if isinstance(training, Dataset) else sum(training.sizes)
                model.outputs = model.outputs.with_floor_for(rows)
