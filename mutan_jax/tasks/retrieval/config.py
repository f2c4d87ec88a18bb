"""The config of retrieval. Its defaults are the poster's sentence-level m-CNN."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from mutan_jax.data.records import CAPTIONS
from mutan_jax.errors import UserError
from mutan_jax.losses import RANKING_LOSSES
from mutan_jax.models import MATCHERS, Matcher
from mutan_jax.models.towers import TextTower
from mutan_jax.nn.fields import Count, NonNegative, Size
from mutan_jax.training.config import Config, EncoderSection, FusionSection, Text
from mutan_jax.training.sections import ModuleSection, Section


class Loss(Section):
    kind: str = "hinge"
    margin: NonNegative = 0.5
    negatives: Count = 0
    similar: Count = 0


class MatcherSection(ModuleSection):
    KINDS = MATCHERS
    GIVEN: ClassVar = {"words", "max_words", "dtype", "padded"}


class RetrievalModelSection(Section):
    matcher: MatcherSection = MatcherSection(kind="mcnn")
    encoder: EncoderSection = EncoderSection(kind="bag")
    fusion: FusionSection = FusionSection(kind="mutan")


class RetrievalConfig(Config):
    RECORDS = CAPTIONS

    batch_size: Size = 128
    val_images: Count = 1000
    text: Text = Text(max_words=30, min_word_count=2)
    loss: Loss = Loss()
    model: RetrievalModelSection = RetrievalModelSection()

    def build_model(self, words: int, answers: int, padded: bool, tower: TextTower | None) -> Matcher:
        if self.compares_towers and tower is None:
            raise UserError(f"A {self.model.matcher.kind} matcher needs --config.model.encoder.kind=pretrained.")
        return self.model.matcher.build(
            words=words,
            max_words=self.text.max_words,
            encoder=self.encoder and self.encoder.build(words=words, tower=tower, dtype=self.compute_dtype),
            fusion=self.model.fusion.build(outputs=1, dtype=self.compute_dtype),
            normalization=self.features.build(),
            dtype=self.compute_dtype,
            padded=padded,
        )

    @property
    def feature_kind(self) -> str:
        return "pooled" if getattr(self.model.matcher, "pooling", "features") == "features" else "grid"

    @property
    def encoder(self) -> EncoderSection | None:
        return None if self.model.matcher.kind == "mcnn" else self.model.encoder

    @property
    def compares_towers(self) -> bool:
        return self.model.matcher.kind in ("cosine", "residual")

    @property
    def reads_each_word(self) -> bool:
        return self.model.matcher.kind == "alignment"

    @property
    def fusion(self) -> FusionSection | None:
        return None if self.model.matcher.kind in ("mcnn", "cosine") else self.model.fusion

    def trained_kinds(self) -> dict[str, Mapping[str, Any]]:
        return super().trained_kinds() | {"loss.kind": RANKING_LOSSES}

    def is_part_of(self, other: Self) -> bool:
        return self.model.matcher.kind == "cosine" and other.compares_towers

    def unused_sections(self) -> dict[str, str]:
        unused = super().unused_sections()
        if not self.encoder:
            unused |= dict.fromkeys(["model.encoder", "model.fusion"], "model.matcher.kind is mcnn")
        if self.model.matcher.kind == "cosine":
            scalings = "features.sqrt", "features.standardize", "features.unit_length"
            unused |= dict.fromkeys(["model.fusion", *scalings], "model.matcher.kind is cosine")
        if self.loss.kind not in RANKING_LOSSES.built_in - {"softmax"}:
            unused["loss.margin"] = f"loss.kind is {self.loss.kind}"
        if not self.loss.negatives:
            unused["loss.similar"] = "loss.negatives is 0, so each caption meets every image"
        return unused
