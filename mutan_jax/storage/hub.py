"""Finding other people's models, in a folder or on the Hugging Face hub."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
from tqdm import tqdm

from mutan_jax.errors import TransientError, UserError
from mutan_jax.storage.paths import AnyPath, as_path, resolved

WEIGHTS, CONFIG, TOKENIZER = "model.safetensors", "config.json", "tokenizer.json"


def model_folder(role: str, name: str, files: Sequence[str], revision: str | None = None) -> AnyPath:
    """Returns the folder `name`, or else one with these `files` of the hub's model of that name."""
    if as_path(name).is_dir():
        return resolved(as_path(name))
    if Path(name).is_absolute():
        raise UserError(f"The {role}'s folder {name} does not exist.")
    return download(role, name, files, revision)


def download(role: str, name: str, files: Sequence[str], revision: str | None = None) -> Path:
    """Returns a folder with those of the `files`, which may be patterns, that the repository has."""
    try:
        folder = huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=[*files], tqdm_class=_Bar)
    except huggingface_hub.utils.httpx.TransportError as error:
        raise TransientError(f"The download of {name} broke off ({error!r}). Repeat the command.") from error
    except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(f"The {role} {name} is no folder, and the Hugging Face hub did not give it: {cause}") from error
    return Path(folder)


class _Bar(tqdm):
    """Shows only for a download that takes a while."""

    def __init__(self, *args: Any, name: str | None = None, **options: Any) -> None:
        super().__init__(*args, **options | {"delay": 2, "leave": False, "disable": None})
