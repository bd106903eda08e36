"""Read one sample's rows of a cell table, with the columns of a joined table."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from stainplex.errors import StainplexError
from stainplex.formats.cell_tables.layout import Layout
from stainplex.formats.cell_tables.patterns import first_matches
from stainplex.formats.cell_tables.recognise import Recognised
from stainplex.formats.cell_tables.shared import Where
from stainplex.formats.cell_tables.source import Source, Types
from stainplex.formats.table_header import list_names


def read_rows(
    table: Recognised, layout: Layout, types: Types, image: str | None, cache: Path | None
) -> pd.DataFrame:
    """The columns in `types`; text is categorical."""
    path = table.source.path
    if image is not None and layout.image not in table.source.names:
        raise StainplexError(
            f"{path}: has no column of images to find {image!r} in; name it in the config as "
            "`cell_columns: {image: ...}`, or clear `cells_image`."
        )
    owners = [name for name in (layout.image, layout.patient) if name]
    where = Where(layout.image, image, cache) if layout.image and image is not None else None
    rows = _read_joined(table, {**types, **dict.fromkeys(owners, pa.string())}, where)
    if where and rows.empty:
        images = table.source.read({where.column: pa.string()})[0].unique().to_pylist()
        raise StainplexError(
            f"{path}: has no {where.column} {image!r} among {list_names(images)}; "
            "mend `cells_image`."
        )
    rows = _without_empty_rows(rows, [*layout.x, *layout.y])
    for column in owners:
        if len(values := [value for value in rows[column].unique() if value]) > 1:
            raise StainplexError(
                f"{path}: these cells mix {column} {list_names(values)}; choose one image with "
                "`cells_image`, from a column (`cell_columns.image`) that tells all images apart."
            )
    return rows


def _read_joined(table: Recognised, types: Types, where: Where | None) -> pd.DataFrame:
    own = {name: kind for name, kind in types.items() if name in table.source.names}
    more = {name: kind for name, kind in types.items() if name not in own}
    if not (more and table.joined and table.columns.join):
        return _frame(table.source, own, where)
    (key, *_), (joined_key, *_) = (
        first_matches([table.columns.join.key], source.names)
        for source in (table.source, table.joined)
    )
    rows = _frame(table.source, {**own, key: pa.string()}, where)
    joined = _frame(table.joined, {**more, joined_key: pa.string()})
    joined = joined[joined[joined_key] != ""].set_index(joined_key)
    rows = rows[rows[key] != ""]
    if joined.index.has_duplicates or not rows[key].isin(joined.index).all():
        raise StainplexError(
            f"{table.joined.path}: lacks one row for each {key} of {table.source.path.name}; "
            "export the two together."
        )
    return rows.assign(**joined.loc[rows[key].astype(str)].set_axis(rows.index))


def _frame(source: Source, types: Types, where: Where | None = None) -> pd.DataFrame:
    return source.read(types, where).to_pandas(strings_to_categorical=True, split_blocks=True)


def _without_empty_rows(rows: pd.DataFrame, positions: list[str]) -> pd.DataFrame:
    if not (is_unplaced := rows[positions].isna().all(axis=1)).any():
        return rows
    unplaced = rows[is_unplaced]
    return rows.drop(unplaced.index[(unplaced.isna() | unplaced.isin([""])).all(axis=1)])
