"""The rows of each sheet of an Excel or OpenDocument workbook."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum

from mutan_jax.data.sources.columns import ColumnFinder
from mutan_jax.data.sources.headers import grid_rows
from mutan_jax.data.sources.options import Options
from mutan_jax.data.sources.rows import Parts, Row
from mutan_jax.errors import UserError

_MOST_CELLS = 20_000_000
_DIGITS = 15  # All that a spreadsheet shows, so that 0.1 + 0.2 is 0.3.


def read(file: Path, finder: ColumnFinder, options: Options) -> Parts:
    try:
        with CalamineWorkbook.from_path(file) as workbook:
            names = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            sheets = [
                workbook.get_sheet_by_name(name, load_merged_cells=file.suffix.lower() != ".ods") for name in names
            ]
    except (CalamineError, OSError) as error:
        raise UserError(f"{file} is no workbook, has a password or is cut short: {error}") from error
    return {sheet.name: _rows(sheet, f"{file}, sheet {sheet.name}", finder) for sheet in sheets if sheet.height}


def _rows(sheet: CalamineSheet, where: str, finder: ColumnFinder) -> Iterator[Row]:
    if (cells := (sheet.total_height + 1) * (sheet.total_width + 1)) > _MOST_CELLS:
        raise UserError(f"{where} spans {cells:,} cells, and the limit is {_MOST_CELLS:,}. Save it as CSV.")
    grid = [list(map(_shown, row)) for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():  # One photo beside all its questions.
        for row in grid[top + 1 : bottom + 1]:
            row[left : left + 1] = grid[top][left : left + 1]
    yield from grid_rows(grid, finder, where)


def _shown(cell: Any) -> Any:
    if isinstance(cell, CellError):
        return ValueError(cell.value)
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell:.{_DIGITS}g}"
    return cell.replace("\r\n", "\n").strip() if isinstance(cell, str) else cell
