"""TFDS builders over the readers in `formats`. Each takes the folder as downloaded for its `manual_dir`."""

import abc
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from tqdm import tqdm

from mutan_jax.data.formats import daquar, easy_vqa, vqa
from mutan_jax.data.formats.questions import Question, Source, with_validation
from mutan_jax.data.tensorflow import tfds


class QuestionBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Questions about photos. Records name their photo; its features are stored apart, once."""

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "manual_dir is the folder of the data set, as downloaded and unzipped."
    HOMEPAGE: ClassVar[str]
    METRIC: ClassVar[str]  # One of `mutan_jax.metrics.METRICS`.

    @abc.abstractmethod
    def read(self, folder: Path) -> Source: ...

    def _info(self) -> tfds.core.DatasetInfo:
        features = dict.fromkeys(Question._fields, np.str_) | {
            "question_id": np.int64,
            "answers": tfds.features.Tensor(shape=(None,), dtype=np.str_),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            homepage=self.HOMEPAGE,
            features=tfds.features.FeaturesDict(features),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator[Any]]:
        source = self.read(Path(dl_manager.manual_dir))
        self.info.metadata["photos"] = str(source.photos.resolve())
        splits = with_validation(source.splits)
        return {split: self._generate_examples(questions) for split, questions in splits.items()}

    def _generate_examples(self, questions: list[Question]) -> Iterator[tuple[int, dict[str, Any]]]:
        for index, question in enumerate(
            tqdm(sorted(questions), "prepare", unit=" questions", leave=False, disable=None)
        ):
            yield index, question._asdict() | {"answers": np.array(question.answers, dtype=object)}


class Vqa(QuestionBuilder):
    """Open-ended VQA on COCO photos: v1 (Antol et al., 2015) and v2 (Goyal et al., 2017)."""

    HOMEPAGE = "https://visualqa.org"
    METRIC = "vqa"
    BUILDER_CONFIGS: ClassVar = [tfds.core.BuilderConfig(name="v2"), tfds.core.BuilderConfig(name="v1")]

    def read(self, folder: Path) -> Source:
        return vqa.read(folder, self.builder_config.name)


class Daquar(QuestionBuilder):
    """DAQUAR (Malinowski and Fritz, 2014): questions about the indoor photos of NYU-Depth v2."""

    HOMEPAGE = "https://arxiv.org/abs/1410.0210"
    METRIC = "set"

    def read(self, folder: Path) -> Source:
        return daquar.read(folder)


class EasyVqa(QuestionBuilder):
    """easy-VQA (Zhou): generated questions about coloured shapes."""

    HOMEPAGE = "https://github.com/vzhou842/easy-VQA"
    METRIC = "exact"

    def read(self, folder: Path) -> Source:
        return easy_vqa.read(folder)
