from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import downslope as ds
from downslope import storage


class Point(NamedTuple):
    x: float
    tags: frozenset[int] = frozenset()


@dataclass
class Plain:
    name: str
    points: list[Point]
    pair: tuple[str, Point | None]
    curve: list[float] = field(default_factory=list)


@dataclass
class Fuller(Plain):
    sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)


@dataclass
class Holder:
    inner: Plain | Fuller | None


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.data(), st.sampled_from([Plain, Fuller]))
def test_a_record_comes_back_from_a_file_as_it_was(tmp_path_factory, data, kind):
    floats = st.floats(allow_nan=False)
    point = st.builds(Point, floats, st.frozensets(st.integers()))
    more = {"sizes": st.just({"a": (1, 2), "b": ()})} if kind is Fuller else {}
    curve = st.sampled_from([[], [0.5], [0.25] * 500])
    inner = st.builds(
        kind, st.text(), st.lists(point), st.tuples(st.text(), st.none() | point), curve, **more
    )
    record, path = Holder(data.draw(inner)), tmp_path_factory.mktemp("codec") / "file"
    storage.write_tree(path, storage.to_tree(record))
    assert storage.from_tree(Holder, storage.read_tree(path)) == record


@pytest.mark.parametrize(
    "array",
    [
        np.array(["가", "b"]),
        np.array([b"\xff", b"ab"]),
        np.array(["a", "b"], dtype=object),
        np.array(["2024-01-31", "NaT"], "M8[D]"),
        np.array([1, 2], "m8[ms]"),
    ],
)
def test_arrays_of_text_and_times_keep_their_type(tmp_path, array):
    storage.write_tree(tmp_path / "file", {"classes": array})
    np.testing.assert_array_equal(
        storage.read_tree(tmp_path / "file")["classes"], array, strict=True
    )


def test_a_missing_key_takes_its_default_and_an_unknown_one_is_refused():
    assert storage.from_tree(Point, {"x": 1.0}) == Point(1.0)
    with pytest.raises(ds.InputError, match="no part called 'y'"):
        storage.from_tree(Point, {"x": 1.0, "y": 2.0})
