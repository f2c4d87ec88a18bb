"""The sections that the config of every task has. docs/training.md explains each key."""

import math
from typing import Any, ClassVar, Literal, Self

from flax import traverse_util

from mutan_jax.aliases import Settings
from mutan_jax.data.records import RecordKind
from mutan_jax.errors import UserError, unknown
from mutan_jax.fusion import FUSIONS
from mutan_jax.fusion.equation import read_sizes
from mutan_jax.fusion.registry import BUILT_IN
from mutan_jax.models import ENCODERS, Normalization
from mutan_jax.nn.fields import Count, Rate, Seed, Size
from mutan_jax.training.optimizers import Optimizer
from mutan_jax.training.sections import ModuleSection, Section, UnknownKeyError


class Profile(Section):
    start: Size = 10
    steps: Count = 0


class Text(Section):
    max_words: Size = 26
    min_word_count: Size = 1
    vectors: str = "random"
    skip_thoughts: str = ""


class FeatureScaling(Section):
    sqrt: bool = False
    standardize: bool = False
    unit_length: bool = False

    def build(self) -> Normalization:
        return Normalization(self.sqrt, self.standardize, self.unit_length)


class EncoderSection(ModuleSection):
    KINDS = ENCODERS
    GIVEN: ClassVar = {"words", "dtype", "packed"}


class FusionSection(ModuleSection):
    KINDS = FUSIONS
    GIVEN: ClassVar = {"outputs", "v_parts", "dtype"}

    def updated(self, changes: Settings, prefix: str = "") -> Self:
        """Also takes `sizes.r`, for one axis of an equation."""
        axes = {key.removeprefix("sizes."): size for key, size in changes.items() if key.startswith("sizes.")}
        section = super().updated({key: changes[key] for key in changes if not key.startswith("sizes.")}, prefix)
        if axes:
            sizes = read_sizes(getattr(section, "sizes", "")) | axes
            return section.updated({"sizes": ",".join(f"{axis}={size}" for axis, size in sizes.items())}, prefix)
        if section.kind in BUILT_IN:
            section.build()  # It checks that its fields fit together.
        return section


class Config(Section):
    """A task's subclass adds its own sections, and builds its model."""

    RECORDS: ClassVar[RecordKind]

    task: str
    seed: Seed = 0
    batch_size: Size = 512
    epochs: Size = 100
    steps: Count = 0
    dtype: Literal["float32", "bfloat16"] = "float32"
    parallel: Literal["jit", "fsdp", "pmap"] = "jit"
    accumulation: Size = 1
    features_share: Rate = 0.4
    log_every: Size = 50
    checkpoint_every: Size = 1000
    evaluate_every: Count = 0
    patience: Count = 10
    profile: Profile = Profile()
    text: Text = Text()
    features: FeatureScaling = FeatureScaling()
    optimizer: Optimizer = Optimizer()

    def build_model(self, words: int, answers: int, padded: bool) -> Any:
        """Returns a Flax module whose `init` takes tokens and features. See `make_model`."""
        raise NotImplementedError

    @property
    def feature_kind(self) -> str:
        return "pooled"

    @property
    def encoder(self) -> EncoderSection | None:
        return None

    @property
    def trained_splits(self) -> list[str]:
        return ["train"]

    @property
    def keeps_held_out_photos(self) -> bool:
        return False

    def require_data_sets(self, count: int) -> None:
        if count != 1:
            raise UserError(f"{self.task.capitalize()} trains on one data set, so give --data once.")

    def unused_sections(self) -> dict[str, str]:
        """Returns the sections and the keys that have no effect, with the reasons."""
        return {} if self.profile.steps else {"profile.start": "profile.steps is 0"}

    def why_unused(self, key: str) -> str | None:
        unused = self.unused_sections().items()
        return next((reason for section, reason in unused if f"{key}.".startswith(f"{section}.")), None)

    def total_steps(self, examples: int) -> int:
        return self.steps or math.ceil(self.epochs * examples / self.batch_size)

    def dotted(self) -> Settings:
        return dotted(self.to_dict())

    def differences(self, other: Config) -> dict[str, tuple[Any, Any]]:
        """Returns both values for each dotted key at which two configs differ."""
        a, b = self.dotted(), other.dotted()
        return {key: (a.get(key), b.get(key)) for key in sorted(a | b) if a.get(key) != b.get(key)}

    def override(self, changes: Settings) -> Self:
        """Takes nested or dotted keys. Strings are read as the key's type, as on the command line."""
        if changes.get("task", self.task) != self.task:
            raise UserError(f"The config is for {self.task}, and its task cannot change. Start from another preset.")
        try:
            return self.updated(dotted(changes))
        except UnknownKeyError as error:
            (key,) = error.args
            same_name = [known for known in self.dotted() if known.endswith(f".{key}")]
            raise unknown("config key", key, same_name or self.dotted()) from None


def dotted(nested: Settings) -> Settings:
    return traverse_util.flatten_dict(dict(nested), sep=".")
