"""Categories that are spelled almost alike, or that training never saw."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from downslope.data.schema import Notes

_COMPARED = 10_000


def _loose(names: pl.Series) -> pl.Series:
    return names.str.to_lowercase().str.strip_chars_end(".")


def near_twins(frame: pl.DataFrame) -> Iterator[str]:
    """A sentence for each column with categories that differ only in case or a full stop."""
    for column in frame.select(pl.selectors.string()):
        names = column.drop_nulls().unique()
        if len(names) <= _COMPARED and (twins := _loose(names).is_duplicated()).any():
            names = names.filter(twins).sort()
            first, second = names.filter(_loose(names) == _loose(names)[0])[:2]
            yield f"{column.name!r} has both {first!r:.40} and {second!r:.40}, which are kept apart"


def as_in_training(
    frame: pl.DataFrame, known: Mapping[str, Sequence[str]], rows: pl.Series, notes: Notes
) -> pl.DataFrame:
    """Take "PARIS" for the known "Paris", and note the rows with categories that are new."""
    for name, categories in known.items():
        column, seen = frame[name], pl.Series(categories, dtype=pl.String)
        if column.dtype != pl.String or (new := ~column.is_in(seen.implode())).sum() == 0:
            continue
        single = seen.filter(_loose(seen).is_unique())
        meant = _loose(column.filter(new)).replace_strict(
            _loose(single), single, default=None, return_dtype=pl.String
        )
        found, positions = meant.is_not_null(), new.arg_true()
        for action, chosen in (
            (f"matched a category of {name!r} despite its case or full stop", found),
            (f"found a category of {name!r} that was rare or absent in training", ~found),
        ):
            notes.rows(action, rows[positions.filter(chosen)].to_list())
        mended = column.clone().scatter(positions.filter(found), meant.filter(found))
        frame = frame.with_columns(mended)
    return frame
