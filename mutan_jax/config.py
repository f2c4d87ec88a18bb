"""From a preset, a file or a ConfigDict, with any overrides, to a task's typed config."""

import dataclasses
import importlib.resources
import os
import runpy
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mutan_jax.aliases import Settings
from mutan_jax.errors import UserError, unknown
from mutan_jax.storage.paths import PathLike
from mutan_jax.tasks import task_named
from mutan_jax.training.config import Config, dotted

type ConfigLike = Config | ConfigDict | PathLike

_AS_LOADED = "_as_loaded"


def make_config(task: str = "vqa", **changes: Any) -> ConfigDict:
    """Returns a task's defaults with `changes`, nested as the config is. A key that does not exist cannot be set."""
    return _editable(parse_config(task_named(task).config(task=task), changes))


def load_config(source: ConfigLike, overrides: Settings | None = None) -> ConfigDict:
    """Returns a checked config.

    Args:
        source: a preset's name, a Python file with a `get_config()`, or a config.
        overrides: new values by dotted key. Strings are read as the key's type, as on the command line.
    """
    return _editable(parse_config(source, overrides))


def make_model(config: ConfigLike, words: int, answers: int = 0, padded: bool = False) -> Any:
    """Builds a config's `VqaModel` or `Matcher`, for `words` word ids (padding's included) and `answers` classes.

    With `padded`, regions that are all zeros are absent.
    """
    parsed = config if isinstance(config, Config) else parse_config(config)
    tower = parsed.tower()
    return parsed.build_model(words, answers, padded, tower.module if tower else None)


def parse_config(source: ConfigLike, overrides: Settings | None = None) -> Config:
    """Is `load_config` for the code behind the edge, which takes typed sections."""
    if isinstance(source, str | os.PathLike):
        source = run_file(str(source), presets(), "get_config", _typed)
    config, changes = _typed(source), dotted(overrides or {})
    config = _in_effect(config, config.override(changes), changes)
    config.require_trainable()
    return config


def presets(package: str = "mutan_jax.configs") -> dict[str, Path]:
    files = (Path(str(file)) for file in importlib.resources.files(package).iterdir())
    return {file.stem: file for file in files if file.match("[!_]*.py")}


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


def _editable(config: Config) -> ConfigDict:
    """It remembers what it was, so that assignments to it can be checked as overrides are."""
    editable = ConfigDict(config.to_dict()).lock()
    vars(editable)[_AS_LOADED] = config
    return editable


def _typed(source: Any) -> Config:
    if isinstance(source, Config):
        return source
    values = ConfigDict(source).to_dict()
    task = values.get("task", "vqa")
    config = task_named(task).config(task=task).override(values)
    loaded = getattr(source, "__dict__", {}).get(_AS_LOADED, config)
    return _in_effect(loaded, config, loaded.differences(config))


def _in_effect(before: Config, after: Config, keys: Collection[str]) -> Config:
    """Makes the `keys` that the user has set take effect, or refuses them."""
    changed = before.differences(after)
    for key in keys:
        reason = after.why_unused(key)
        if reason and (key in changed or key not in after.dotted()):
            raise UserError(f"The config key {key} would have no effect, as {reason}. Leave it out.")
    if "text.max_words" in keys and "text.max_words_grows" not in keys:
        after = after.override({"text.max_words_grows": False})
    return dataclasses.replace(after, steps=0) if "epochs" in keys and "steps" not in keys else after
