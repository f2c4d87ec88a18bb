"""The config of VQA. Its defaults are the paper's MUTAN without attention."""

import collections
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from mutan_jax.data.records import QUESTIONS
from mutan_jax.errors import UserError
from mutan_jax.fusion import FUSIONS
from mutan_jax.losses import ANSWER_LOSSES
from mutan_jax.metrics.vqa import Rules
from mutan_jax.models import AnswerEmbeddings, SpatialAttention, VqaModel
from mutan_jax.models.towers import TextTower
from mutan_jax.nn.fields import Count, Rate, Size
from mutan_jax.tasks.vqa.targets import TargetKind
from mutan_jax.training.config import Config, EncoderSection, FeatureSection, FusionSection
from mutan_jax.training.sections import Section


class Extra(Section):
    required: bool = False
    held_out_photos: Literal["drop", "keep"] = "drop"


class Answers(Section):
    classes: Size = 2000
    targets: TargetKind = "commonest"
    loss: str = "softmax"
    smoothing: Rate = 0.0
    rules: Rules = "2021"
    embedded: bool = False
    prior: bool = False


class VqaFeatures(FeatureSection):
    aligned: bool = False
    blind: bool = False


class AttentionSection(FusionSection):
    KINDS: ClassVar = collections.ChainMap({"spatial": SpatialAttention}, FUSIONS)


class VqaModelSection(Section):
    encoder: EncoderSection = EncoderSection(kind="gru")
    glimpses: Count = 0
    attention: AttentionSection = AttentionSection(
        kind="mutan", changed={"q_size": 310, "v_size": 310, "core_size": 510, "rank": 5}
    )
    fusion: FusionSection = FusionSection(kind="mutan")


class VqaConfig(Config):
    RECORDS = QUESTIONS

    splits: Literal["train", "train+val"] = "train"
    extra: Extra = Extra()
    answers: Answers = Answers()
    features: VqaFeatures = VqaFeatures()
    model: VqaModelSection = VqaModelSection()

    def build_model(self, words: int, answers: int, padded: bool, tower: TextTower | None) -> VqaModel:
        if answers < 1:
            raise ValueError("A VQA model needs the number of its answers.")
        model, dtype = self.model, self.compute_dtype
        embedded = None
        if self.answers.embedded:
            if tower is None:
                raise UserError(
                    "answers.embedded takes the encoder's tower. Add --config.model.encoder.kind=pretrained."
                )
            embedded = AnswerEmbeddings(answers, tower.size, self.answers.prior, dtype=dtype)
        return VqaModel(
            encoder=model.encoder.build(words=words, tower=tower, dtype=dtype),
            fusion=model.fusion.build(
                outputs=embedded.size if embedded else answers, v_parts=max(1, model.glimpses), dtype=dtype
            ),
            attention=model.attention.build(outputs=model.glimpses, dtype=dtype) if model.glimpses else None,
            normalization=self.features.build(),
            blind=self.features.blind,
            dtype=dtype,
            padded=padded,
            answers=embedded,
        )

    @property
    def feature_kind(self) -> str:
        regions = "aligned" if self.features.aligned else "grid"
        return regions if self.model.glimpses else "pooled"

    @property
    def compares_towers(self) -> bool:
        is_relative = self.model.glimpses > 0 and self.model.attention.kind == "spatial" and self.model.attention.radius
        return bool(is_relative) or (self.answers.embedded and self.answers.prior)

    @property
    def encoder(self) -> EncoderSection:
        return self.model.encoder

    @property
    def trained_splits(self) -> list[str]:
        return ["train"] if self.folds.count else self.splits.split("+")

    @property
    def fusion(self) -> FusionSection:
        return self.model.fusion

    def trained_kinds(self) -> dict[str, Mapping[str, Any]]:
        return super().trained_kinds() | {"answers.loss": ANSWER_LOSSES}

    @property
    def keeps_held_out_photos(self) -> bool:
        return self.extra.held_out_photos == "keep"

    def require_data_sets(self, count: int) -> None:
        if count < 1 + self.extra.required:
            raise UserError("This config also trains on a second data set, such as Visual Genome. Add --data MORE.")

    def unused_sections(self) -> dict[str, str]:
        unused = super().unused_sections()
        if not self.model.glimpses:
            unused |= dict.fromkeys(["model.attention", "features.aligned"], "model.glimpses is 0")
        if self.folds.count:
            unused["splits"] = "the folds are of train and val together"
        if self.answers.loss != "softmax":
            unused["answers.smoothing"] = "answers.loss is not softmax"
        if not self.answers.embedded:
            unused["answers.prior"] = "answers.embedded is false"
        return unused
