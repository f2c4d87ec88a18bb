"""Making a run of other people's weights."""

import logging
import os
from pathlib import Path

from mutan_jax.errors import UserError
from mutan_jax.runs.record import HUB
from mutan_jax.storage.hub import CONFIG
from mutan_jax.storage.outputs import require_new_folder
from mutan_jax.storage.paths import PathLike
from mutan_jax.tasks.retrieval.zero_shot import import_towers
from mutan_jax.tasks.vqa.authors import import_run as authors

logger = logging.getLogger(__name__)


def import_run(
    source: PathLike, out: PathLike, vocabulary: PathLike | None = None, data: PathLike | None = None
) -> None:
    """Makes a run of SigLIP's or CLIP's towers, or of a checkpoint of MUTAN's authors. No code in its files is run.

    Args:
        source: `hf://owner/name` or a folder, for towers. Or the authors' checkpoint, or its folder.
        out: a new folder.
        vocabulary: the folder of the authors' `wid_to_word.pickle` and `aid_to_ans.pickle`, if it is another.
        data: a data set with the very features that the weights take. The run then uses it by default.
    """
    name = os.fspath(source)
    if not name.startswith(HUB) and not Path(name).exists():
        raise UserError(f"{name} is no checkpoint, as it does not exist. For a model on the hub, give {HUB}owner/name.")
    if not name.startswith(HUB) and not Path(name, CONFIG).exists():
        authors.import_run(source, out, vocabulary, data)
        return
    if vocabulary:
        raise UserError(f"{name} has its own tokenizer. Leave out --vocabulary.")
    require_new_folder(out)
    import_towers(name.removeprefix(HUB).rstrip("/"), out, data)
    logger.info("Imported %s to %s", name, out)
