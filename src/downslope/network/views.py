"""Lists and dicts of a network's arrays, in which assigning to an item sets its values."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from numpy.typing import ArrayLike

from downslope._checks import Array, InputError, real_array


def assign(*changes: tuple[str, Array, ArrayLike]) -> None:
    """Each change is a name, a view and its new values. If one does not fit, nothing is set."""
    checked = []
    for name, view, values in changes:
        given = real_array(values, name)
        if given.shape != view.shape:
            raise InputError(f"{name} must have shape {view.shape}, not {given.shape}")
        # The values may be another of these views, which is about to change.
        checked.append((view, given.copy() if len(changes) > 1 else given))
    for view, given in checked:
        view[:] = given


class ViewList(list[Array]):
    """The arrays of one `name`, such as "weights"."""

    def __init__(self, name: str, views: Iterable[Array]) -> None:
        super().__init__(views)
        self._name = name

    def __setitem__(self, index: Any, values: Any) -> None:
        places = range(len(self))[index]
        places, given = (places, [*values]) if isinstance(index, slice) else ([places], [values])
        if len(given) != len(places):
            raise InputError(f"{self._name} needs {len(places)} arrays, not {len(given)}")
        pairs = zip(places, given, strict=True)
        assign(*((f"{self._name}[{i}]", self[i], array) for i, array in pairs))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy belongs to no network, so it is a plain list."""
        return list, ([*self],)


class ViewDict(dict[str, Array]):
    """All arrays, by name."""

    def __setitem__(self, name: str, values: ArrayLike) -> None:
        self.update({name: values})

    def update(self, *arrays: Any, **named: ArrayLike) -> None:
        given = dict(*arrays, **named)
        if unknown := [name for name in given if name not in self]:
            raise KeyError(f"the network has no array {unknown[0]!r}; it has {', '.join(self)}")
        assign(*((name, self[name], values) for name, values in given.items()))

    def __ior__(self, arrays: Mapping[str, ArrayLike]) -> Self:  # type: ignore[override, misc]
        self.update(arrays)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy belongs to no network, so it is a plain dict."""
        return dict, ([*self.items()],)
