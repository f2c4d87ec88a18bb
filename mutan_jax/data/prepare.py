"""From annotations as downloaded to TFDS records, and from those to columns."""

import contextlib
import io
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from mutan_jax.data import builders
from mutan_jax.data.dataset import MANIFEST, SCHEMA, Dataset
from mutan_jax.data.formats import vqa
from mutan_jax.data.tensorflow import tf, tfds
from mutan_jax.errors import UserError, unknown
from mutan_jax.files import PathLike, sole_writer, writing

logger = logging.getLogger(__name__)

_BUILDERS: dict[str, tuple[type[builders.QuestionBuilder], str | None]] = {
    "vqa/v1": (builders.Vqa, "v1"),
    "vqa/v2": (builders.Vqa, "v2"),
    "daquar": (builders.Daquar, None),
    "easy_vqa": (builders.EasyVqa, None),
}
_DRAFT = ".partial"


def prepare(format: str, source: PathLike, out: PathLike) -> Dataset:
    """Reads the folder `source` and writes a data set to `out`. Repeating the call is harmless.

    Args:
        format: `vqa` (or `vqa/v1`, `vqa/v2`), `daquar` or `easy_vqa`.
        source: the folder as downloaded and unzipped.
        out: a new or empty folder.
    """
    source, out = Path(source), Path(out)
    if not source.is_dir():
        raise UserError(f"{source} is not a folder. Give the folder that holds the data set's files.")
    if format == "vqa":
        format = f"vqa/{vqa.find_version(source)}"
    if format not in _BUILDERS:
        raise unknown("format", format, ["vqa", *_BUILDERS])
    draft = out / _DRAFT
    is_ours = (out / MANIFEST).exists() or draft.exists()
    if not is_ours and any(not path.name.startswith(".") for path in out.glob("*")):
        raise UserError(f"{out} holds other files. Give a new or empty folder.")

    with sole_writer(out), writing(out, tf.errors.OpError):
        shutil.rmtree(draft, ignore_errors=True)
        try:
            fresh = _build(format, source, draft)
            if (out / MANIFEST).exists() and Dataset(out).digests != fresh.digests:
                raise UserError(f"{out} already holds other questions than {source}. Give a new folder.")
            # File by file, so that repeating the call mends a damaged one, and a whole one is never absent.
            for file in [path for path in draft.glob("*/**/*") if path.is_file()]:
                target = out / file.relative_to(draft)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
            (draft / MANIFEST).replace(out / MANIFEST)  # Last, as it is what makes the folder a data set.
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    logger.info("Prepared %s: %s questions", out, ", ".join(f"{n:,} {split}" for split, n in fresh.counts.items()))
    return Dataset(out)


def _build(format: str, source: Path, folder: Path) -> Dataset:
    builder_class, version = _BUILDERS[format]
    builder = builder_class(data_dir=folder.resolve() / "tfds", config=version)
    config = tfds.download.DownloadConfig(manual_dir=source.resolve(), try_download_gcs=False)
    with _quiet_tfds():
        builder.download_and_prepare(download_config=config)
    tables = {split: _to_table(builder.as_dataset(split)) for split in builder.info.splits}
    return Dataset.write(folder, tables, format, builder.METRIC, Path(builder.info.metadata["photos"]))


@contextlib.contextmanager
def _quiet_tfds() -> Iterator[None]:
    """TFDS reports on downloads and shuffles that do not happen, partly on standard output."""
    tfds.disable_progress_bar()
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    except RuntimeError as error:  # TFDS wraps what TensorFlow raises on a full disk.
        raise error.__cause__ if isinstance(error.__cause__, tf.errors.OpError) else error from None
    finally:
        tfds.enable_progress_bar()


def _to_table(records: tf.data.Dataset) -> pa.Table:
    def to_arrow(column: tf.Tensor | tf.RaggedTensor) -> pa.Array:
        if isinstance(column, tf.RaggedTensor):
            return pa.ListArray.from_arrays(column.row_splits.numpy(), pa.array(column.values.numpy(), pa.string()))
        return pa.array(column.numpy())

    parts = [pa.table({name: to_arrow(batch[name]) for name in SCHEMA.names}) for batch in records.ragged_batch(8192)]
    return pa.concat_tables(part.cast(SCHEMA) for part in parts).combine_chunks()
