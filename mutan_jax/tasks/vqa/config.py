"""The config of VQA. Its defaults are the paper's MUTAN without attention."""

from typing import Literal

from mutan_jax.data.records import QUESTIONS
from mutan_jax.errors import UserError
from mutan_jax.metrics.vqa import Rules
from mutan_jax.models import VqaModel
from mutan_jax.nn.fields import Count, Rate, Size
from mutan_jax.tasks.vqa.targets import TargetKind
from mutan_jax.training.config import Config, EncoderSection, FeatureScaling, FusionSection
from mutan_jax.training.sections import Section


class Extra(Section):
    required: bool = False
    held_out_photos: Literal["drop", "keep"] = "drop"


class Answers(Section):
    classes: Size = 2000
    targets: TargetKind = "commonest"
    smoothing: Rate = 0.0
    rules: Rules = "2021"


class VqaFeatures(FeatureScaling):
    blind: bool = False


class VqaModelSection(Section):
    encoder: EncoderSection = EncoderSection(kind="gru")
    glimpses: Count = 0
    attention: FusionSection = FusionSection(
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

    def build_model(self, words: int, answers: int, padded: bool) -> VqaModel:
        if answers < 1:
            raise ValueError("A VQA model needs the number of its answers.")
        model, dtype = self.model, self.compute_dtype
        return VqaModel(
            encoder=model.encoder.build(words=words, dtype=dtype),
            fusion=model.fusion.build(outputs=answers, v_parts=max(1, model.glimpses), dtype=dtype),
            attention=model.attention.build(outputs=model.glimpses, dtype=dtype) if model.glimpses else None,
            normalization=self.features.build(),
            blind=self.features.blind,
            dtype=dtype,
            padded=padded,
        )

    @property
    def feature_kind(self) -> str:
        return "grid" if self.model.glimpses else "pooled"

    @property
    def encoder(self) -> EncoderSection:
        return self.model.encoder

    @property
    def trained_splits(self) -> list[str]:
        return self.splits.split("+")

    @property
    def keeps_held_out_photos(self) -> bool:
        return self.extra.held_out_photos == "keep"

    def require_data_sets(self, count: int) -> None:
        if count < 1 + self.extra.required:
            raise UserError("This config also trains on a second data set, such as Visual Genome. Add --data MORE.")

    def unused_sections(self) -> dict[str, str]:
        unused = super().unused_sections()
        if not self.model.glimpses:
            unused["model.attention"] = "model.glimpses is 0"
        return unused
