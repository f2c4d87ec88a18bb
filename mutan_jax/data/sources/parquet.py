"""The rows of a Parquet file."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from mutan_jax.data.sources.columns import ColumnFinder
from mutan_jax.data.sources.options import Options
from mutan_jax.data.sources.rows import Parts, Row
from mutan_jax.errors import UserError

_ROWS_AT_ONCE = 256  # Each may hold a photo.


def read(file: Path, finder: ColumnFinder, options: Options) -> Parts:
    return {"": _rows(file)}


def _rows(file: Path) -> Iterator[Row]:
    try:
        with pyarrow.parquet.ParquetFile(file) as table:
            header, batches = tuple(table.schema_arrow.names), table.iter_batches(_ROWS_AT_ONCE)
            rows = (cells for batch in batches for cells in zip(*(column.to_pylist() for column in batch), strict=True))
            for number, cells in enumerate(rows, start=1):
                yield Row(f"{file}, row {number}", header, cells)
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{file} is no Parquet file, or is cut short: {error}") from error
