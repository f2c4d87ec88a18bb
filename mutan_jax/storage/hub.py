"""Finding other people's models, in a folder or on the Hugging Face hub."""

from collections.abc import Sequence
from pathlib import Path

import huggingface_hub

from mutan_jax.errors import UserError
from mutan_jax.storage.paths import AnyPath, as_path, resolved

WEIGHTS, CONFIG = "model.safetensors", "config.json"


def model_folder(role: str, name: str, files: Sequence[str], revision: str | None = None) -> AnyPath:
    """Returns the folder `name`, or else one with these `files` of the hub's model of that name."""
    if as_path(name).is_dir():
        return resolved(as_path(name))
    if Path(name).is_absolute():
        raise UserError(f"The {role}'s folder {name} does not exist.")
    return download(role, name, files, revision)


def download(role: str, name: str, files: Sequence[str], revision: str | None = None) -> Path:
    """Returns the folder that holds the first of the `files`."""
    try:
        first, *_ = (huggingface_hub.hf_hub_download(name, file, revision=revision) for file in files)
    except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(f"The {role} {name} is no folder, and the Hugging Face hub did not give it: {cause}") from error
    return Path(first).parent
