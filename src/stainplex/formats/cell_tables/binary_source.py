"""Cell tables as Parquet or AnnData, whose columns already have types."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from stainplex.errors import StainplexError
from stainplex.formats.cell_tables.shared import Where
from stainplex.formats.cell_tables.source import Source, Types

Batches = Callable[[list[str]], Iterable[pa.RecordBatch]]


class BinarySource(Source):
    def __init__(
        self, path: Path, names: list[str], markers: set[str], rows: int, batches: Batches
    ) -> None:
        self.path, self.names, self._markers, self._batches = path, names, markers, batches
        self._row_count = rows

    def may_be_marker(self, name: str) -> bool:
        return name in self._markers

    def first_text(self, name: str) -> str:
        return next((str(batch[0][0]) for batch in self._batches([name]) if len(batch)), "")

    def read(self, types: Types, where: Where | None = None) -> pa.Table:
        try:
            return self._gather(self._batches(list(types)), types, where)
        except (pa.ArrowException, OSError) as error:
            raise StainplexError(
                f"{self.path}: {error}; mend the file or `cell_columns`."
            ) from None

    def _count_rows(self) -> int:
        return self._row_count


def open_parquet(path: Path) -> Source:
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(path)
    except (pa.ArrowException, OSError) as error:
        raise StainplexError(f"{path}: cannot be read as Parquet ({error}); check it.") from None
    schema = file.schema_arrow
    numbers = {
        f.name for f in schema if pa.types.is_floating(f.type) or pa.types.is_integer(f.type)
    }
    names = [name for name in schema.names if not name.startswith("__index_level_")]
    rows = file.metadata.num_rows
    return BinarySource(
        path, names, numbers, rows, lambda chosen: file.iter_batches(columns=chosen)
    )


def open_h5ad(path: Path) -> Source:
    """`obs`, the markers of `X`, and `obsm["spatial"]`, whose unit is known only in our files."""
    from scipy.sparse import issparse

    from stainplex.formats.cell_h5ad import UNS_KEY, read_any_h5ad

    cells = read_any_h5ad(path)
    markers = [] if cells.X is None else list(cells.var_names)
    columns = {name: column for name, column in cells.obs.items() if name not in markers}
    if "spatial" in cells.obsm:
        unit = "_um" if UNS_KEY in cells.uns else ""
        x, y = np.asarray(cells.obsm["spatial"]).T[:2]
        columns |= {f"spatial_x{unit}": x, f"spatial_y{unit}": y}

    def column(name: str) -> pa.Array:
        if name in columns:
            return pa.array(columns[name])
        values = cells.X[:, markers.index(name)]
        return pa.array(values.toarray().ravel() if issparse(values) else values)

    def batches(chosen: list[str]) -> list[pa.RecordBatch]:
        return [pa.record_batch({name: column(name) for name in chosen})]

    return BinarySource(path, [*columns, *markers], set(markers), cells.n_obs, batches)
