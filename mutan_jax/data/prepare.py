"""From annotations as downloaded to a data set: TFDS records, and the same as columns."""

import contextlib
import io
import logging
import operator
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from mutan_jax.data.builders import FORMATS, TABLES, builder_of
from mutan_jax.data.dataset import MANIFEST, Dataset
from mutan_jax.data.records import MULTIPLE_CHOICE
from mutan_jax.data.sources import catalogue, table
from mutan_jax.data.sources.options import Options
from mutan_jax.data.sources.source import UNSPLIT, Source
from mutan_jax.data.splits import arranged
from mutan_jax.data.tensorflow import tf, tfds
from mutan_jax.errors import UserError, first_few, unknown
from mutan_jax.storage.outputs import require_new_folder
from mutan_jax.storage.paths import PathLike, local_data
from mutan_jax.storage.writing import sole_writer, writing

logger = logging.getLogger(__name__)

_TABLES = {"table": table.read, "tfds": catalogue.read}
_DRAFT = ".partial"


def prepare(format: str, source: PathLike | None, out: PathLike, **options: Any) -> Dataset:
    """Reads `source` and writes a data set to `out`. Repeating the call is harmless.

    Args:
        format: `vqa` (or `vqa/v1`, `vqa/v2`), `daquar`, `easy_vqa` or `visual_genome` for questions; `flickr`, `coco`
            (or `coco/2014`, `coco/2017`) or `karpathy` for captions; `table` or `tfds` for either.
        source: the folder as downloaded. For `flickr`, `karpathy` and `table` it may be a file; for `tfds`, a name.
            It may be None for tables that the options `train`, `val` and `test` name.
        out: a new or empty folder.
        options: for `table` and `tfds`, those of `sources.options.Options`, such as `columns={"image": "Foto"}`.
    """
    source, out = Path(source or _first_named(format, options)), local_data(out)
    if format not in _TABLES:
        format = _checked(format, source, options)
    if format != "tfds" and not source.exists():
        raise UserError(f"{source} does not exist.")
    draft = out / _DRAFT
    is_ours = (out / MANIFEST).exists() or draft.exists()
    if not is_ours:
        require_new_folder(out)

    with sole_writer(out), writing(out, tf.errors.OpError):
        shutil.rmtree(draft, ignore_errors=True)
        try:
            earlier = Dataset(out) if (out / MANIFEST).exists() else None
            by_content = not earlier or earlier.split_by_content
            fresh = _build(format, source, draft.resolve(), Options(**options), by_content)
            if earlier:
                _require_same(earlier, fresh, source)
            for photo in draft.glob("photos/*"):
                kept = out / "photos" / photo.name
                if kept.exists() and kept.read_bytes() != photo.read_bytes():
                    raise UserError(f"{kept} is not the photo of that name in {source}. Give a new folder.")
            # File by file, so that repeating the call mends a damaged one, and a whole one is never absent.
            for file in [path for path in draft.glob("*/**/*") if path.is_file()]:
                target = out / file.relative_to(draft)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
            (draft / MANIFEST).replace(out / MANIFEST)  # Last, as it is what makes the folder a data set.
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    dataset = Dataset(out)
    _summarise(dataset)
    return dataset


def _first_named(format: str, options: dict[str, Any]) -> Path:
    named = Options(**options).named_files()
    if format != "table" or not named:
        raise UserError("Give a SOURCE, or name the files of a table with --train, --val and --test.")
    return named[0][0]


def _checked(format: str, source: Path, options: dict[str, Any]) -> str:
    """Returns the name of a published format, with its version if it has any."""
    versions = [f"{name}/{version}" for name, each in FORMATS.items() for version in each.versions]
    if format not in [*FORMATS, *versions]:
        raise unknown("format", format, [*FORMATS, *versions, *_TABLES])
    if options:
        raise UserError(f"The option {next(iter(options))} is for the formats table and tfds, not for {format}.")
    name, _, version = format.partition("/")
    if source.is_file() and not FORMATS[name].takes_a_file:
        raise UserError(f"{source} is not a folder. Give the folder that holds the data set's files.")
    find_version = FORMATS[name].find_version
    return f"{name}/{version or find_version(source)}" if find_version else name


def _require_same(earlier: Dataset, fresh: Dataset, source: Path) -> None:
    """The scores of the runs on a data set depend on its text and its metric."""
    if earlier.digests != fresh.digests:
        texts = f"{fresh.kind.text}s"
        raise UserError(
            f"{earlier.folder} already holds other {texts} than {source}, or other splits. Give a new folder."
        )
    if earlier.metric != fresh.metric:
        raise UserError(
            f"{earlier.folder} is scored by the metric {earlier.metric}, and {fresh.metric} would change the scores "
            f"of its runs. Give --metric {earlier.metric}, or a new folder."
        )


def _build(format: str, source: Path, folder: Path, options: Options, by_content: bool) -> Dataset:
    if format in _TABLES:
        given = _TABLES[format](source, folder / "photos", options)
        builder = builder_of(TABLES[given.stored_kind])(data_dir=folder / "tfds")
    else:
        name, _, version = format.partition("/")
        builder = builder_of(FORMATS[name])(data_dir=folder / "tfds", config=version or None)
        given = builder.read(source)
    found = arranged(given, by_content)
    _say_drawn_splits(given, found)
    try:
        tables = {split: _to_table(records, builder.FORMAT.kind.schema) for split, records in found.splits.items()}
    except (UnicodeError, OverflowError) as error:
        raise UserError(f"{source} holds broken text, or an id of over 18 digits: {error}") from error
    builder.source = found
    with _quiet_tfds():
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    photos = found.photos.resolve()
    about = {
        "task": found.kind.task,
        "name": format,
        "metric": found.metric or builder.FORMAT.metric,
        "photos": str(photos.relative_to(folder) if photos.is_relative_to(folder) else photos),
        "left_out": dict(found.left_out),
        "coco_ids": found.coco_ids,
        "given_splits": [split for split in given.splits if split in found.splits],
        "split_by_content": by_content,
    }
    about |= {"choices": True} if given.stored_kind is MULTIPLE_CHOICE else {}
    return Dataset.write(folder, tables, **about)


def _say_drawn_splits(given: Source, found: Source) -> None:
    if drawn := [split for split in found.splits if split not in given.splits and split != "train"]:
        pool = "all photos" if UNSPLIT in given.splits else "the photos of train"
        logger.info("Drew %s from %s", " and ".join(drawn), pool)


def _summarise(dataset: Dataset) -> None:
    for reason, names in dataset.left_out.items():
        logger.warning("Left out %s (%s): %s", reason, f"{len(names):,}", first_few(names))
    if dataset.left_out:
        logger.warning("%s names them all.", dataset.folder / MANIFEST)
    for pair, names in dataset.shared_images().items():
        logger.warning(
            "The %s splits share photos (%s), which flatters scores: %s", pair, f"{len(names):,}", first_few(names)
        )
    counts = ", ".join(f"{count:,} {split}" for split, count in dataset.counts.items())
    among = ", among each question's choices" * dataset.has_choices
    logger.info("The metric is %s%s", dataset.metric, among)
    logger.info("Prepared %s: %s %ss", dataset.folder, counts, dataset.kind.text)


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


def _to_table(records: list[Any], schema: pa.Schema) -> pa.Table:
    columns = [pa.array(map(operator.itemgetter(index), records), type) for index, type in enumerate(schema.types)]
    return pa.table(columns, schema=schema)
