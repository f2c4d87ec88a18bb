"""TFDS builders over the readers in `formats`. Each takes the folder as downloaded for its `manual_dir`."""

import abc
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from mutan_jax.data.dataset import SCHEMAS, TEXT_COLUMN
from mutan_jax.data.formats import coco, daquar, easy_vqa, flickr, karpathy, table, visual_genome, vqa
from mutan_jax.data.formats.source import Source
from mutan_jax.data.splits import arranged
from mutan_jax.data.tensorflow import tfds
from mutan_jax.errors import UserError


class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Text about photos. Records name their photo; its features are stored apart, once."""

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "manual_dir is the folder of the data set, as downloaded and unzipped."
    HOMEPAGE: ClassVar[str]
    TASK: ClassVar[str]
    METRIC: ClassVar[str]
    TAKES_A_FILE: ClassVar[bool] = False

    source: Source | None = None  # What `read` returns, if that was done beforehand.

    @abc.abstractmethod
    def read(self, source: Path) -> Source: ...

    def _info(self) -> tfds.core.DatasetInfo:
        types = {
            pa.int64(): np.int64,
            pa.string(): np.str_,
            pa.list_(pa.string()): tfds.features.Tensor(shape=(None,), dtype=np.str_),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            homepage=self.HOMEPAGE,
            features=tfds.features.FeaturesDict({column.name: types[column.type] for column in SCHEMAS[self.TASK]}),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator[Any]]:
        source = self.source or arranged(self.read(Path(dl_manager.manual_dir)))
        return {split: self._generate_examples(records) for split, records in source.splits.items()}

    def _generate_examples(self, records: list[Any]) -> Iterator[tuple[int, dict[str, Any]]]:
        unit = f" {TEXT_COLUMN[self.TASK]}s"
        return enumerate(record._asdict() for record in tqdm(records, "prepare", unit=unit, leave=False, disable=None))


class QuestionBuilder(Builder, skip_registration=True):  # type: ignore[call-arg]
    """Questions, sorted by id. `METRIC` is one of `mutan_jax.metrics.METRICS`."""

    TASK = "vqa"

    def _generate_examples(self, records: list[Any]) -> Iterator[tuple[int, dict[str, Any]]]:
        for index, example in super()._generate_examples(records):
            yield index, example | {"answers": np.array(example["answers"], dtype=object)}


class CaptionBuilder(Builder, skip_registration=True):  # type: ignore[call-arg]
    """Captions, with their images in the order of the source, as the published folds of 1,000 depend on it."""

    TASK = "retrieval"
    METRIC = "recall"


class Vqa(QuestionBuilder):
    """Open-ended VQA on COCO photos: v1 (Antol et al., 2015) and v2 (Goyal et al., 2017)."""

    HOMEPAGE = "https://visualqa.org"
    METRIC = "vqa"
    BUILDER_CONFIGS: ClassVar = [tfds.core.BuilderConfig(name="v2"), tfds.core.BuilderConfig(name="v1")]

    def read(self, source: Path) -> Source:
        return vqa.read(source, self.builder_config.name)


class Daquar(QuestionBuilder):
    """DAQUAR (Malinowski and Fritz, 2014): questions about the indoor photos of NYU-Depth v2."""

    HOMEPAGE = "https://arxiv.org/abs/1410.0210"
    METRIC = "set"

    def read(self, source: Path) -> Source:
        return daquar.read(source)


class EasyVqa(QuestionBuilder):
    """easy-VQA (Zhou): generated questions about coloured shapes."""

    HOMEPAGE = "https://github.com/vzhou842/easy-VQA"
    METRIC = "exact"

    def read(self, source: Path) -> Source:
        return easy_vqa.read(source)


class VisualGenomeQa(QuestionBuilder):
    """The questions of Visual Genome (Krishna et al., 2017), with their answers normalised as VQA's are."""

    HOMEPAGE = "https://homes.cs.washington.edu/~ranjay/visualgenome"
    METRIC = "exact"

    def read(self, source: Path) -> Source:
        return visual_genome.read(source)


class Flickr(CaptionBuilder):
    """Flickr8k (Hodosh, Young and Hockenmaier, 2013) and Flickr30k (Young et al., 2014)."""

    HOMEPAGE = "https://shannon.cs.illinois.edu/DenotationGraph"
    TAKES_A_FILE = True

    def read(self, source: Path) -> Source:
        return flickr.read(source)


class MscocoCaptions(CaptionBuilder):
    """The captions of COCO (Lin et al., 2014), in its own splits. The catalogue has taken the shorter names."""

    HOMEPAGE = "https://cocodataset.org"
    BUILDER_CONFIGS: ClassVar = [tfds.core.BuilderConfig(name=year) for year in coco.YEARS]

    def read(self, source: Path) -> Source:
        return coco.read(source, self.builder_config.name)


class Karpathy(CaptionBuilder):
    """COCO, Flickr8k or Flickr30k in the splits of Karpathy and Fei-Fei (2015)."""

    HOMEPAGE = "https://cs.stanford.edu/people/karpathy/deepimagesent"
    TAKES_A_FILE = True

    def read(self, source: Path) -> Source:
        return karpathy.read(source)


class _Table(Builder, skip_registration=True):  # type: ignore[call-arg]
    HOMEPAGE = "https://www.tensorflow.org/datasets"

    def read(self, source: Path) -> Source:
        found = table.read(source, Path(self.data_dir_root, "photos"), table.Options())
        if found.task != self.TASK:
            raise UserError(f"{source} holds {TEXT_COLUMN[found.task]}s. Build {TEXT_COLUMN[found.task]}_table.")
        return found


class QuestionTable(QuestionBuilder, _Table):
    """A table of images, questions and answers."""

    METRIC = "exact"


class CaptionTable(CaptionBuilder, _Table):
    """A table of images and captions."""
