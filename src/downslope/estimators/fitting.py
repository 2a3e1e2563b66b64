"""From checked rows to a trained model: the steps that every kind of fit shares."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from downslope._checks import Array
from downslope.data.encoding import Encoder
from downslope.estimators import scaling, settings
from downslope.estimators.checkpoint import Checkpoint, fingerprint
from downslope.estimators.coding import Coding
from downslope.estimators.ensemble import Crew, Task
from downslope.estimators.folds import Folds
from downslope.estimators.labels import Labels, class_weights
from downslope.estimators.member import Examples, Judge, Lesson, Member, new_network
from downslope.estimators.model import Model
from downslope.estimators.recipe import Plan, Recipe, Shape, for_increments
from downslope.estimators.scoring import Score
from downslope.estimators.settings import Parameters
from downslope.losses.inputs import sample_weights
from downslope.network.network import generator
from downslope.network.objective import builtin_loss, link_of
from downslope.network.rows import Features, Rows, row_major

Progress = Callable[[float], None] | None
Split = Callable[[int], tuple[Examples, Examples | None]]


class Batch(NamedTuple):
    """Rows as the user gave them, with checked targets."""

    X: object
    labels: Labels
    sample_weight: object = None


class Fit:
    """One call that trains. `model` is new, or a copy of `earlier` that goes on from there."""

    def __init__(self, parameters: Parameters, batch: Batch, earlier: Model | None) -> None:
        settings.require_code(parameters)
        self.parameters, self.choices = parameters, settings.chosen(parameters)
        self.loss = settings.loss_for(batch.labels.task, parameters["loss"])
        self.seed = int(generator(parameters["random_state"]).integers(2**31))
        self.checkpoint = None
        if parameters["checkpoint"] is not None:
            self.checkpoint = Checkpoint(parameters["checkpoint"], self.seed)
            if parameters["random_state"] is None:
                self.seed = self.checkpoint.seed
        if earlier is None:
            self.model, rows = self._new_model(batch)
        else:
            members = [member.continued() for member in earlier.members]
            self.model, rows = replace(earlier, members=members), earlier.rows(batch.X)
        self._features: dict[int, Features] = {}  # by the number of bins
        self._by_class: Array | None = None
        unweighted = self.encoded(batch, rows)
        self._by_class = class_weights(
            parameters.get("class_weight"), self.model.coding, *unweighted.taken()[1:]
        )
        self.examples = self._with_class_weights(unweighted)

    def _new_model(self, batch: Batch) -> tuple[Model, Rows]:
        task, y, classes = batch.labels
        encoder = Encoder.fit(batch.X)
        encoded, scale = encoder.transform(batch.X), None
        if task != "regression" and len(classes) < 2:
            raise ValueError(f"y has only 1 class, {classes[0]!s}; a classifier needs two or more")
        if encoder.layout == "sparse" and encoded.indicators:
            scale = scaling.sparse_scale(*encoded.indicators[1:])
        coding = Coding.learn(task, y, classes, self.loss, _weights(batch, len(encoded.numbers)))
        model = Model(encoder, coding, [], scale, self.seed)
        return model, model.scaled(encoded)

    def encoded(self, batch: Batch, rows: Rows | None = None) -> Examples:
        coding, rows = self.model.coding, rows or self.model.rows(batch.X)
        weights = _weights(batch, rows.used)
        if batch.labels.task != coding.task:
            raise ValueError(
                f"y poses a {batch.labels.task} task, but the model's is {coding.task}"
            )
        return self._with_class_weights(
            Examples(row_major(rows), coding.encode(batch.labels.y, self.loss), weights)
        )

    def _with_class_weights(self, examples: Examples) -> Examples:
        if self._by_class is None:
            return examples
        _, y, weights = examples.taken()
        by_row = self._by_class[y] if y.ndim == 1 else y @ self._by_class
        return examples._replace(weights=by_row if weights is None else by_row * weights)

    @functools.cached_property
    def _sample(self) -> scaling.Sample:
        assert isinstance(self.examples.rows, Rows)
        return scaling.Sample.of(self.examples.rows.numbers, np.random.default_rng(self.seed))

    def plan(self, total_rows: int | None = None) -> Plan:
        rows, coding = self.examples.rows, self.model.coding
        assert isinstance(rows, Rows)
        shape = Shape(
            total_rows or rows.used,
            rows.numbers.shape[1],
            rows.sparse_width,
            rows.entries_in_a_row,
            coding.outputs,
            self._sample.are_pixels(),
        )
        return settings.plan(shape, self.parameters)

    def folds(self, fraction: float, validation: Batch | None) -> Split:
        """The rows of each network. `validation` is the user's own set, if there is one."""
        labels = self.examples.y if self.model.coding.task == "classes" else None
        folds = Folds(self.examples, labels, 0 if validation else fraction, self.model.split_seed)
        own = validation and self.encoded(validation)
        return (lambda index: (folds.split(index)[0], own)) if own else folds.split

    def _new_member(self, recipe: Recipe, fold: int) -> Member:
        (rows, y, weights), coding = self.examples, self.model.coding
        assert isinstance(rows, Rows)
        assert y is not None
        # A loss such as squared error compares probabilities, not logits, with the labels.
        on_probabilities = (
            coding.task != "regression" and builtin_loss(self.loss) and not link_of(self.loss)
        )
        seed = self.seed + 1 + fold
        if (bins := recipe.embedding_bins) not in self._features:
            self._features[bins] = self._sample.features(bins)
        biases = coding.starting_biases(y, weights)
        output = coding.link if on_probabilities else None
        network = new_network(recipe, self._features[bins], rows, biases, output, seed)
        return Member(network, recipe, seed, fold)

    def _lesson(self, recipe: Recipe, split: Split, index: int) -> Lesson:
        (training, validation), coding, score = split(index), self.model.coding, None
        if validation and self.parameters["scoring"] not in (None, "loss"):
            _, y, weights = validation.taken()
            score = Score(self.parameters["scoring"], coding, coding.decode(y, self.loss), weights)
        return Lesson(
            training,
            validation,
            coding.training_loss(self.loss, recipe.label_smoothing),
            score,
            bool(self.parameters["early_stopping"]),
            "learning_rate_init" not in self.choices,
            self.parameters["gradient"],
        )

    def _crew(self, progress: Progress, expected: int) -> Crew:
        parameters = self.parameters
        own_code = (
            parameters["callback"] or callable(parameters["scoring"]) or not builtin_loss(self.loss)
        )
        threads, n_jobs, callback = (parameters[key] for key in ("threads", "n_jobs", "callback"))
        return Crew(threads, n_jobs, callback, bool(own_code), self.checkpoint, progress, expected)

    def _task(self, key: str, member: Member, split: Split) -> Task:
        return Task(key, member, functools.partial(self._lesson, member.recipe, split, member.fold))

    def train(self, plan: Plan, split: Split, progress: Progress) -> None:
        """Try the rival recipes on the first folds, and train the other networks by the better."""
        self._claim_checkpoint(plan)
        if self.model.members:
            self._train_on(plan.recipes[0], split, progress)
            return

        def new_task(recipe: Recipe, fold: int) -> Task:
            key = f"{plan.recipes.index(recipe)}.{fold}"
            return self._task(key, self._new_member(recipe, fold), split)

        rivals = plan.recipes if split(0)[1] else plan.recipes[:1]
        trial_folds = max(1, plan.networks // 2) if len(rivals) > 1 else plan.networks
        crew = self._crew(progress, plan.networks + trial_folds * (len(rivals) - 1))
        tasks = [new_task(recipe, fold) for recipe in rivals for fold in range(trial_folds)]
        try:
            crew.train(tasks)
            if len(rivals) > 1 and not crew.stopped:
                recipe = self._better_alone(tasks, rivals, mixing=plan.networks > 1)
                if recipe is not None:
                    rest = [new_task(recipe, fold) for fold in range(trial_folds, plan.networks)]
                    tasks = [task for task in tasks if task.member.recipe == recipe] + rest
                    crew.train(rest)
                elif plan.networks > len(tasks):
                    tasks.append(new_task(rivals[0], trial_folds))
                    crew.train(tasks[-1:])
        except KeyboardInterrupt:
            self._adopt(tasks, split)
            raise
        self._adopt(tasks, split)

    def _better_alone(
        self, trials: list[Task], rivals: list[Recipe], mixing: bool
    ) -> Recipe | None:
        """The recipe that scores best on the held-out rows, or None if their average does."""
        totals, threads = np.zeros(len(rivals) + mixing), self.parameters["threads"]
        for fold in range(len(trials) // len(rivals)):
            tasks = [task for task in trials if task.member.fold == fold]
            judge = Judge(tasks[0].lesson(), tasks[0].member.network, threads)
            outputs = [task.member.network.logits(judge.rows, threads) for task in tasks]
            outputs += [np.mean(outputs, axis=0)] * mixing
            totals += [judge.of_outputs(logits)[1] for logits in outputs]
        return [*rivals, None][int(totals.argmax())]

    def _train_on(self, recipe: Recipe, split: Split, progress: Progress) -> None:
        """A warm start: the schedule follows these rows, and the user's changes apply."""
        tasks = []
        for index, member in enumerate(self.model.members):
            schedule = {
                name: getattr(recipe, name)
                for name in ("max_iter", "batch_size", "n_iter_no_change")
            }
            if not recipe.sparsity:  # This fit is too short for the lasso.
                schedule["sparsity"] = 0.0
            member.change_recipe(
                settings.with_choices(replace(member.recipe, **schedule), self.parameters)
            )
            tasks.append(self._task(f"network {index}", member, split))
        try:
            self._crew(progress, len(tasks)).train(tasks)
        except KeyboardInterrupt:
            self._adopt(tasks, split)
            raise
        self._adopt(tasks, split)

    def train_once(self) -> None:
        """One epoch on all the rows, at a steady rate."""
        members = self.model.members
        if not members:
            # No rows are held out, so calibration could not undo any smoothing.
            smoothing = self.choices.get("label_smoothing", 0.0)
            recipe = replace(self.plan().recipes[0], label_smoothing=smoothing)
            members = [
                self._new_member(recipe, i) for i in range(self.choices.get("n_networks", 1))
            ]
        recipes = [settings.with_choices(member.recipe, self.parameters) for member in members]
        tasks = []
        for index, member in enumerate(members):
            member.change_recipe(for_increments(recipes[index], self.choices))
            tasks.append(self._task(f"network {index}", member, lambda _: (self.examples, None)))
        self.checkpoint = None
        self._crew(None, len(tasks)).train(tasks)
        self._record(
            [
                replace(task.member, recipe=recipe)
                for task, recipe in zip(tasks, recipes, strict=True)
            ]
        )

    def _claim_checkpoint(self, plan: Plan) -> None:
        if self.checkpoint:
            rows, y, weights = self.examples
            assert isinstance(rows, Rows)
            free = ("threads", "n_jobs", "verbose")  # They do not change the result.
            fixed = {k: v for k, v in settings.to_tree(self.parameters).items() if k not in free}
            start = [member.network.parameters for member in self.model.members]
            arrays = rows.numbers, y, weights, *(rows.sparse or ())[:3], *start
            self.checkpoint.belongs_to(fingerprint((fixed, plan, self.seed), *arrays))

    def _adopt(self, tasks: list[Task], split: Split) -> None:
        """Make a model of the networks that have trained, also if Ctrl-C cut them short."""
        begun = {i: history for i, task in enumerate(tasks) if (history := task.member.history)}
        finished = [i for i, history in begun.items() if history.status in ("finished", "stopped")]
        kept = {i: tasks[i].member.settled() for i in finished or begun or [0]}
        self._record(list(kept.values()))
        coding = self.model.coding
        if coding.task == "regression" or not self.parameters["calibrate"]:
            return
        held = []
        for index in finished:
            if validation := split(kept[index].fold)[1]:
                rows, y, weights = validation.taken()
                outputs = kept[index].network.logits(rows, self.parameters["threads"])
                held.append((outputs, y, np.ones(len(y)) if weights is None else weights))
        if held:
            self.model.coding = coding.calibrated(*map(np.concatenate, zip(*held, strict=True)))

    def _record(self, members: list[Member]) -> None:
        model, history = self.model, members[0].history
        assert history is not None
        model.members, model.loss_curve = members, model.loss_curve + history.epoch_loss
        model.validation_curve = model.validation_curve + history.validation_loss


def _weights(batch: Batch, rows: int) -> Array | None:
    if len(batch.labels.y) != rows:
        raise ValueError(
            f"X has {rows} rows, but y has {len(batch.labels.y)}: inconsistent numbers of samples"
        )
    if batch.sample_weight is None:
        return None
    weights, total = sample_weights(batch.sample_weight, [(rows,)])
    if total == 0:
        raise ValueError("every sample weight is zero, so there is nothing to learn from")
    return weights
