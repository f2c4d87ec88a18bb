"""Writing tables, and reading them as `prepare` does."""

import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet

from mutan_jax.data.sources import table
from mutan_jax.data.sources.options import Options
from mutan_jax.data.splits import arranged


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_parquet(records):
    content = io.BytesIO()
    pyarrow.parquet.write_table(pa.Table.from_pylist(records), content)
    return content.getvalue()


def as_workbook(merged=(), **sheets):
    workbook, content = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    workbook.save(content)
    return content.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def read_source(source, **options):
    return table.read(source, source.parent / "out/photos", Options(**options))


def read(folder, content, name="table.csv", **options):
    return read_source(write(folder, {name: content}) / name, **options)


def records(source):
    return [record for split in source.splits.values() for record in split]


def counts(source):
    """Of the data set, with any splits that are drawn."""
    return {split: len(own) for split, own in arranged(source).splits.items()}
