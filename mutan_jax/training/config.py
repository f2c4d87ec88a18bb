"""The sections that the config of every task has. docs/training.md explains each key."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import optax
from flax import traverse_util

from mutan_jax.aliases import Settings
from mutan_jax.data.dataset import Dataset
from mutan_jax.data.records import RecordKind
from mutan_jax.errors import UserError, unknown
from mutan_jax.features.store import FeatureStore, store_folder
from mutan_jax.fusion import FUSIONS
from mutan_jax.fusion.equation import read_sizes
from mutan_jax.fusion.registry import BUILT_IN
from mutan_jax.models import ENCODERS, Normalization
from mutan_jax.models.towers import TextTower
from mutan_jax.nn.backend import for_cpu
from mutan_jax.nn.fields import Bounds, Count, Seed, Size
from mutan_jax.text.tower import ROLE, PretrainedText
from mutan_jax.training.optimizers import OPTIMIZERS, Optimizer, read_rates
from mutan_jax.training.sections import ModuleSection, Section, UnknownKeyError

_SHORT_NAMES = {"lr": "learning_rate", "wd": "weight_decay", "bs": "batch_size"}


class Profile(Section):
    start: Size = 10
    steps: Count = 0


class Budget(Section):
    parameters: Count = 0
    sizes: str = ""


class Folds(Section):
    count: Annotated[int, Bounds(lambda count: count == 0 or 2 <= count <= 100, "from 2 to 100, or 0")] = 0
    index: Count = 0


class Text(Section):
    max_words: Size = 26
    max_words_grows: bool = True
    min_word_count: Size = 1
    vectors: str = "random"
    skip_thoughts: str = ""


class FeatureSection(Section):
    name: str = ""
    sqrt: bool = False
    standardize: bool = False
    unit_length: bool = False

    def build(self) -> Normalization:
        return Normalization(self.sqrt, self.standardize, self.unit_length)


class EncoderSection(ModuleSection):
    KINDS = ENCODERS
    GIVEN: ClassVar = {"words", "dtype", "packed"}


class FusionSection(ModuleSection):
    KINDS: ClassVar[Mapping[str, Any]] = FUSIONS
    GIVEN: ClassVar = {"outputs", "v_parts", "dtype"}

    def free_sizes(self) -> list[str]:
        """Returns the keys that a budget sets unless it is told others: those of t_q, t_v and t_o."""
        if self.kind == "einsum":
            return [f"sizes.{axis}" for axis in "qvo" if axis in self.build().parsed.sizes]
        keys: list[str] = [key for key in ("size", "q_size", "v_size", "core_size") if key in self.items()]
        if not keys:
            raise UserError(
                f"The fusion {self.kind!r} has no size for budget.parameters to set. Name one in budget.sizes."
            )
        return keys

    def updated(self, changes: Settings, prefix: str = "") -> Self:
        """Also takes `sizes.r`, for one axis of an equation."""
        axes = {key.removeprefix("sizes."): size for key, size in changes.items() if key.startswith("sizes.")}
        changes = {key: value for key, value in changes.items() if not key.startswith("sizes.")}
        if axes:
            kept = getattr(self, "sizes", "") if changes.get("kind", self.kind) == self.kind else ""
            sizes = read_sizes(changes.get("sizes", kept)) | axes
            changes["sizes"] = ",".join(f"{axis}={size}" for axis, size in sizes.items())
        section = super().updated(changes, prefix)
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
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    parallel: Literal["jit", "fsdp", "pmap"] = "jit"
    accumulation: Size = 1
    features_gb: Annotated[float, Bounds(lambda gb: gb == -1 or 0 <= gb < math.inf, "at least 0, or -1")] = -1.0
    log_every: Size = 50
    checkpoint_every: Count = 0
    evaluate_every: Count = 0
    patience: Count = 10
    profile: Profile = Profile()
    folds: Folds = Folds()
    budget: Budget = Budget()
    text: Text = Text()
    features: FeatureSection = FeatureSection()
    optimizer: Optimizer = Optimizer()

    def build_model(self, words: int, answers: int, padded: bool, tower: TextTower | None) -> Any:
        """Returns a Flax module whose `init` takes tokens and features. See `make_model`."""
        raise NotImplementedError

    @property
    def compute_dtype(self) -> Any:
        automatic = "float32" if for_cpu() else "bfloat16"
        return automatic if self.dtype == "auto" else self.dtype

    @property
    def feature_kind(self) -> str:
        return "pooled"

    @property
    def encoder(self) -> EncoderSection | None:
        return None

    @property
    def fusion(self) -> FusionSection | None:
        return None

    @property
    def budget_keys(self) -> list[str]:
        """Returns the keys that `budget.parameters` sets, all to one value."""
        if not self.budget.parameters or self.fusion is None:
            return []
        return [
            f"model.fusion.{key}" for key in self.budget.sizes.replace(",", " ").split() or self.fusion.free_sizes()
        ]

    def build_optimizer(
        self, examples: int, schedule: optax.Schedule | None = None, axis_name: str | None = None
    ) -> optax.GradientTransformation:
        schedule = schedule or self.optimizer.build_schedule(self.total_steps(examples), self.batch_size)
        return self.optimizer.build(schedule, self.optimizer.betas(self.batch_size, examples), axis_name)

    def trained_kinds(self) -> dict[str, Mapping[str, Any]]:
        """Returns the tables of the keys that name something which only training needs, and which may be a plugin's."""
        return {"optimizer.name": OPTIMIZERS}

    def require_trainable(self) -> None:
        for key, kinds in self.trained_kinds().items():
            if self.dotted()[key] not in kinds:
                raise unknown(f"value for {key}:", self.dotted()[key], kinds)
        read_rates(self.optimizer.rates)
        if self.folds.count and self.folds.index >= self.folds.count:
            raise UserError(f"folds.index counts from 0, so it must be below folds.count, {self.folds.count}.")

    def store(self, dataset: Dataset) -> FeatureStore:
        return FeatureStore(store_folder(dataset, self.features.name), self.feature_kind)

    def tower(self) -> PretrainedText | None:
        """Returns the published text tower of its encoder. Nothing is read until it is used."""
        name = getattr(self.encoder, "name", None)
        return None if name is None else PretrainedText({ROLE: name})

    @property
    def runs_tower(self) -> bool:
        """Whether the model takes its tower's tokens, in place of embeddings that are cached."""
        return getattr(self.encoder, "train_layers", 0) > 0 or self.reads_each_word

    @property
    def reads_each_word(self) -> bool:
        """Whether the model takes a vector for each word from its encoder."""
        return False

    @property
    def compares_towers(self) -> bool:
        """Whether the model takes dot products of texts and features, which must then be of one checkpoint."""
        return False

    def is_part_of(self, other: Self) -> bool:
        """Whether the other's model is this one's with more weights, which at first change nothing."""
        return False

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
        unused = {} if self.profile.steps else {"profile.start": "profile.steps is 0"}
        if not self.folds.count:
            unused["folds.index"] = "folds.count is 0"
        if not self.optimizer.is_elementwise:
            unused["optimizer.weight_decay"] = "a registered optimizer has its own"
        if self.fusion is None:
            unused["budget"] = "the model has no fusion"
        if not self.budget.parameters:
            unused["budget.sizes"] = "budget.parameters is 0"
        unused |= dict.fromkeys(self.budget_keys, "budget.parameters sets it")
        if self.tower():
            unused["text"] = "a pretrained encoder has its own tokenizer, limit and word vectors"
        if getattr(self.encoder, "train_layers", None) == 0:
            unused["model.encoder.rate"] = "model.encoder.train_layers is 0"
        return unused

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
            section, dot, name = key.rpartition(".")
            meant = section + dot + _SHORT_NAMES.get(name, name)
            same_name = [known for known in self.dotted() if f".{known}".endswith(f".{meant}")]
            raise unknown("config key", key, same_name or self.dotted()) from None


def dotted(nested: Settings) -> Settings:
    return traverse_util.flatten_dict(dict(nested), sep=".")
