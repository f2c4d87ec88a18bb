"""An experiment's settings: defaults, presets, overrides and checks."""

import dataclasses
import decimal
import importlib.resources
import math
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict

from mutan_jax.data.targets import TARGETS
from mutan_jax.errors import UserError, unknown
from mutan_jax.files import PathLike
from mutan_jax.fusion import FUSIONS
from mutan_jax.fusion.base import ACTIVATIONS
from mutan_jax.fusion.equation import parse, read_sizes
from mutan_jax.fusion.registry import BUILT_IN
from mutan_jax.metrics import RULES
from mutan_jax.models import ENCODERS, MATCHERS
from mutan_jax.models.fusion_matcher import POOLINGS
from mutan_jax.models.mcnn import LEVELS

# docs/training.md explains each key.
_COMMON: dict[str, Any] = {
    "seed": 0,
    "batch_size": 512,
    "epochs": 100,
    "steps": 0,
    "dtype": "float32",
    "parallel": "jit",
    "accumulation": 1,
    "features_share": 0.4,
    "log_every": 50,
    "checkpoint_every": 1000,
    "evaluate_every": 0,
    "patience": 10,
    "profile": {"start": 10, "steps": 0},
    "text": {"max_words": 26, "min_word_count": 1, "vectors": "random", "skip_thoughts": ""},
    "features": {"sqrt": False, "standardize": False, "unit_length": False},
    "optimizer": {
        "name": "adam",
        "learning_rate": 1e-4,
        "base_batch_size": 0,
        "schedule": "constant",
        "warmup_steps": 0,
        "weight_decay": 0.0,
        "clip_norm": 0.0,
    },
}
_BY_TASK: dict[str, dict[str, Any]] = {
    "vqa": {  # The paper's MUTAN without attention.
        "splits": "train",
        "extra": {"required": False, "held_out_photos": "drop"},
        "answers": {"classes": 2000, "targets": "commonest", "smoothing": 0.0, "rules": "2021"},
        "features": {"blind": False},
        "model": {
            "encoder": {"kind": "gru"},
            "glimpses": 0,
            "attention": {"kind": "mutan", "q_size": 310, "v_size": 310, "core_size": 510, "rank": 5},
            "fusion": {"kind": "mutan"},
        },
    },
    "retrieval": {  # The poster's sentence-level m-CNN.
        "batch_size": 128,
        "val_images": 1000,
        "text": {"max_words": 30, "min_word_count": 2},
        "loss": {"kind": "hinge", "margin": 0.5, "negatives": 0, "similar": 0},
        "model": {"matcher": {"kind": "mcnn"}, "encoder": {"kind": "bag"}, "fusion": {"kind": "mutan"}},
    },
}

# The keys of these sections are the fields of the module that their `kind` names.
_MODULES: dict[str, Mapping[str, type]] = {
    "model.matcher": MATCHERS,
    "model.encoder": ENCODERS,
    "model.attention": FUSIONS,
    "model.fusion": FUSIONS,
}
_SET_BY_THE_TASK = {"words", "max_words", "outputs", "v_parts", "dtype", "packed", "name", "parent"}
_SET_BY_THE_TASK |= {"encoder", "fusion", "normalization", "padded"}

_CHOICES = {
    "dtype": ("float32", "bfloat16"),
    "parallel": ("jit", "fsdp", "pmap"),
    "splits": ("train", "train+val"),
    "held_out_photos": ("drop", "keep"),
    "targets": TARGETS,
    "rules": RULES,
    "name": ("adam", "sgd", "rmsprop"),
    "schedule": ("constant", "cosine", "linear"),
    "activation": tuple(ACTIVATIONS),
    "core_activation": tuple(ACTIVATIONS),
    "level": LEVELS,
    "pooling": POOLINGS,
    "loss.kind": ("sampled_hinge", "hinge", "hardest_hinge", "softmax"),
}
_MAY_BE_ZERO = {
    "n_bias_init",
    "steps",
    "evaluate_every",
    "patience",
    "glimpses",
    "base_batch_size",
    "warmup_steps",
    "weight_decay",
    "clip_norm",
    "val_images",
    "negatives",
    "similar",
    "margin",
    "cosine_scale",
}
_RATES = ("dropout", "smoothing", "share")

type ConfigLike = ConfigDict | PathLike


def make_config(task: str = "vqa", **changes: Any) -> ConfigDict:
    """Returns a task's defaults with `changes`, nested as the config is. A key that does not exist cannot be set."""
    if task not in _BY_TASK:
        raise unknown("task", task, _BY_TASK)
    return _apply({"task": task} | _flatten(_COMMON) | _flatten(_BY_TASK[task]), changes)


def load_config(source: ConfigLike, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Returns a checked config.

    Args:
        source: a preset's name, a Python file with a `get_config()`, or a config.
        overrides: new values by dotted key. Strings are read as the key's type, as on the command line.
    """
    config = source if isinstance(source, ConfigDict) else run_file(str(source), presets(), "get_config", ConfigDict)
    return _apply(dotted(make_config(**config.to_dict())), overrides or {})


def presets(package: str = "mutan_jax.configs") -> dict[str, Path]:
    files = (Path(str(file)) for file in importlib.resources.files(package).iterdir())
    return {file.stem: file for file in files if file.match("[!_]*.py")}


def trained_splits(config: ConfigDict) -> list[str]:
    return config.get("splits", "train").split("+")


def dotted(config: ConfigDict) -> dict[str, Any]:
    return _flatten(config.to_dict())


def differences(first: ConfigDict, second: ConfigDict) -> dict[str, tuple[Any, Any]]:
    """Returns both values for each dotted key at which two configs differ."""
    a, b = dotted(first), dotted(second)
    return {key: (a.get(key), b.get(key)) for key in sorted(a | b) if a.get(key) != b.get(key)}


def run_file(name: str, known: Mapping[str, Path], function: str = "", convert: Callable = lambda value: value) -> Any:
    """Runs a Python file, or one that is `known` by name, and returns what any `function` of it gives."""
    is_path = name.endswith(".py") or Path(name).is_file() or not known
    if not is_path and name not in known:
        raise unknown("preset", name, known)
    file = Path(name) if is_path else known[name]
    try:
        names = runpy.run_path(str(file))
        return convert(names[function]()) if function else None
    except Exception as error:  # It is the user's program, and may fail in any way.
        task = f"get a config from {function}() in" if function else "run"
        raise UserError(f"Cannot {task} {file}: {type(error).__name__}: {error}") from error


def _flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    return traverse_util.flatten_dict(dict(tree), sep=".")


def _apply(values: dict[str, Any], nested_changes: Mapping[str, Any]) -> ConfigDict:
    changes = _flatten(nested_changes)
    if changes.get("task", values["task"]) != values["task"]:
        raise UserError(f"The config is for {values['task']}, and its task cannot change. Start from another preset.")
    for section, modules in _MODULES.items():
        if f"{section}.kind" not in values:
            continue
        kind = changes.get(f"{section}.kind", values[f"{section}.kind"])
        if kind not in modules:
            raise unknown(f"{section}.kind", str(kind), modules)
        if kind != values[f"{section}.kind"]:  # Another module starts from its own defaults.
            values = {key: value for key, value in values.items() if not key.startswith(f"{section}.")}
        defaults = {"kind": kind} | _fields(modules[kind])
        values = {f"{section}.{name}": value for name, value in defaults.items()} | values
    for key, value in changes.items():
        section, _, axis = key.rpartition(".")
        if section.endswith(".sizes") and section in values:  # One axis of an equation.
            sizes = read_sizes(values[section]) | {axis: value}
            key, value = section, ",".join(f"{axis}={size}" for axis, size in sizes.items())
        if key not in values:
            _refuse_key_of_another_kind(key, values)
            same_name = [known for known in values if known.endswith(f".{key}")]
            raise unknown("config key", key, same_name or values)
        values[key] = _as_type(key, value, type(values[key]))
        if not _is_of_a_plugin(key, values):
            _check(key, values[key])
    for section in _MODULES:
        if values.get(f"{section}.kind") == "einsum":
            parse(values[f"{section}.equation"], values[f"{section}.sizes"])
    return ConfigDict(traverse_util.unflatten_dict(values, sep=".")).lock()


def _is_of_a_plugin(key: str, values: Mapping[str, Any]) -> bool:
    section = key.rpartition(".")[0]
    return _MODULES.get(section) is FUSIONS and values[f"{section}.kind"] not in BUILT_IN


def _refuse_key_of_another_kind(key: str, values: Mapping[str, Any]) -> None:
    section, _, name = key.rpartition(".")
    if f"{section}.kind" in values and any(name in _fields(module) for module in _MODULES.get(section, {}).values()):
        raise UserError(
            f"{section} is of the kind {values[f'{section}.kind']!r}, which has no {name}. In a file, change a kind "
            f"with load_config(PRESET, {{'{section}.kind': KIND}}), which also changes the keys."
        )


def _fields(module: type) -> dict[str, Any]:
    fields = (field for field in dataclasses.fields(module) if field.name not in _SET_BY_THE_TASK)
    return {field.name: field.default for field in fields if isinstance(field.default, int | float | str)}


def _as_type(key: str, value: Any, kind: type) -> Any:
    """Goes through the text of a value, so that Python's 5, 5.0 and "5" and the command line's mean the same."""
    text = str(value)
    try:
        if kind is bool:
            return {"true": True, "false": False}[text.lower()]
        if kind is int and float(text).is_integer():
            return int(decimal.Decimal(text))
        return kind(text)
    except KeyError, ValueError:
        expected = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise UserError(f"The config key {key} must be {expected}, not {value!r}.") from None


def _check(key: str, value: Any) -> None:
    name = key.rpartition(".")[2]
    if (choices := _CHOICES.get(key) or _CHOICES.get(name)) and value not in choices:
        raise unknown(f"value for {key}:", value, choices)
    if isinstance(value, str | bool):
        return
    if name.endswith(_RATES):
        valid, expected = 0 <= value < 1, "at least 0 and below 1"
    elif name == "seed":
        valid, expected = 0 <= value < 2**32, "at least 0 and below 2**32"
    elif name in _MAY_BE_ZERO:
        valid, expected = 0 <= value < math.inf, "at least 0"
    else:
        valid, expected = 0 < value < math.inf, "above 0"
    if not valid:
        raise UserError(f"The config key {key} must be {expected}, not {value}.")
