"""A saved model, and the files that it is given."""

from collections.abc import Callable, Iterator

from downslope.data.tables import ReadOptions, Table, read_batches, read_table
from downslope.data.targets import Target
from downslope.estimators.bare import model_around
from downslope.estimators.files import open_model
from downslope.estimators.model import Model


def saved_model(path: str, targets: Callable[[], str] = lambda: "several") -> Model:
    """A model from `train` or from Python. `targets` is asked for a bare network's sake."""
    opened = open_model(path)
    return opened if isinstance(opened, Model) else model_around(opened, targets())


def tables_for(
    model: Model, path: str, options: ReadOptions, target: Target | None = None
) -> Iterator[Table]:
    """A table in parts, with the model's columns, and the target's if one is given."""
    encoder = model.encoder
    if encoder.names is None:  # It learned from an array, so columns go by position.
        name, task = (target.name, target.task) if target else (None, None)
        return iter([read_table(path, options, target=name, task=task, every_row=not target)])
    schema = encoder.labelled_schema(target.name, target.labels) if target else encoder.input_schema
    return read_batches(path, options, schema=schema)
