"""The table of formats, and a TFDS builder for each, which takes the folder as downloaded for its `manual_dir`."""

import functools
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from mutan_jax.data.records import CAPTIONS, MULTIPLE_CHOICE, QUESTIONS
from mutan_jax.data.sources import coco, daquar, easy_vqa, flickr, karpathy, table, visual_genome, vqa
from mutan_jax.data.sources.options import Options
from mutan_jax.data.sources.source import Format, Source
from mutan_jax.data.splits import arranged
from mutan_jax.data.tensorflow import tf, tfds
from mutan_jax.errors import UserError

FORMATS = {
    "vqa": vqa.FORMAT,
    "daquar": daquar.FORMAT,
    "easy_vqa": easy_vqa.FORMAT,
    "visual_genome": visual_genome.FORMAT,
    "flickr": flickr.FORMAT,
    "coco": coco.FORMAT,
    "karpathy": karpathy.FORMAT,
}
_TFDS = "https://www.tensorflow.org/datasets"
TABLES = {
    QUESTIONS: Format(
        "QuestionTable", "A table of images, questions and answers.", _TFDS, QUESTIONS, "exact", table.read
    ),
    MULTIPLE_CHOICE: Format(
        "ChoiceTable", "A table of images, questions, choices and answers.", _TFDS, MULTIPLE_CHOICE, "exact", table.read
    ),
    CAPTIONS: Format("CaptionTable", "A table of images and captions.", _TFDS, CAPTIONS, "recall", table.read),
}


class Builder(tfds.core.dataset_builder.FileReaderBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Text about photos. Records name their photo; its features are stored apart, once."""

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "manual_dir is the folder of the data set, as downloaded and unzipped."
    FORMAT: ClassVar[Format]

    source: Source | None = None  # If it was read beforehand.

    def read(self, folder: Path) -> Source:
        if self.FORMAT.versions:
            return self.FORMAT.read(folder, self.builder_config.name)
        if self.FORMAT not in TABLES.values():
            return self.FORMAT.read(folder)
        found = table.read(folder, Path(self.data_dir_root, "photos"), Options())
        if found.stored_kind is not self.FORMAT.kind:
            builder = tfds.core.naming.camelcase_to_snakecase(TABLES[found.stored_kind].builder)
            raise UserError(f"{folder} holds {found.kind.text}s. Build {builder}.")
        return found

    def _info(self) -> tfds.core.DatasetInfo:
        dtypes = {
            pa.int64(): np.int64,
            pa.string(): np.str_,
            pa.list_(pa.string()): tfds.features.Tensor(shape=(None,), dtype=np.str_),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.FORMAT.description,
            homepage=self.FORMAT.homepage,
            features=tfds.features.FeaturesDict(
                {column.name: dtypes[column.type] for column in self.FORMAT.kind.schema}
            ),
            disable_shuffling=True,
        )

    def _download_and_prepare(
        self, dl_manager: tfds.download.DownloadManager, download_config: tfds.download.DownloadConfig
    ) -> None:
        """Writes the records itself, as a `GeneratorBasedBuilder` spends most of `prepare` on checking each field."""
        source = self.source or arranged(self.read(Path(dl_manager.manual_dir)))
        most = download_config.max_examples_per_split
        written = [self._write(split, records[:most]) for split, records in source.splits.items()]
        self.info.set_splits(tfds.core.SplitDict(written))

    def _write(self, split: str, records: list[Any]) -> tfds.core.SplitInfo:
        template, kind = self._get_filename_template(split), self.FORMAT.kind
        file = template.sharded_filepath(shard_index=0, num_shards=1)
        counted = tqdm(records, "prepare", unit=f" {kind.text}s", leave=False, disable=None)
        examples = _serialized(counted, kind.schema.names)
        tfds.core.file_adapters.ADAPTER_FOR_FORMAT[self.info.file_format].write_examples(file, enumerate(examples))
        return tfds.core.SplitInfo(split, [len(records)], file.stat().length, template)


def _serialized(records: Iterable[Any], names: list[str]) -> Iterator[bytes]:
    """Yields each record as a `tf.train.Example`. The first column is the id, and the others are text."""
    for record in records:
        example = tf.train.Example()
        features = example.features.feature
        features[names[0]].int64_list.value.append(record[0])
        for name, value in zip(names[1:], record[1:], strict=False):
            features[name].bytes_list.value.extend([value.encode()] if type(value) is str else map(str.encode, value))
        yield example.SerializeToString(deterministic=True)


@functools.cache
def builder_of(format: Format) -> type[Builder]:
    """TFDS registers a class as it is made."""
    configs = [tfds.core.BuilderConfig(name=version) for version in format.versions]
    attributes = {"FORMAT": format, "BUILDER_CONFIGS": configs, "__module__": __name__, "__doc__": format.description}
    return types.new_class(format.builder, (Builder,), exec_body=lambda namespace: namespace.update(attributes))


globals().update({format.builder: builder_of(format) for format in [*FORMATS.values(), *TABLES.values()]})
