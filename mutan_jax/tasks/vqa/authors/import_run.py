"""From a folder of the authors' files to a run folder."""

import logging
import re
from pathlib import Path
from typing import Any

import yaml
from flax import traverse_util

from mutan_jax.data.dataset import Dataset
from mutan_jax.data.records import QUESTIONS
from mutan_jax.errors import UserError
from mutan_jax.runs.overlap import vqa_alias
from mutan_jax.runs.record import RunRecord
from mutan_jax.storage.outputs import require_new_folder
from mutan_jax.storage.paths import PathLike, as_path
from mutan_jax.storage.safe_pickle import read_plain, reading
from mutan_jax.tasks.vqa.authors.layout import config_of, params_of
from mutan_jax.tasks.vqa.authors.torch_file import read_state_dict
from mutan_jax.tasks.vqa.spec import VqaSpec
from mutan_jax.text.vocabulary import UNKNOWN_WORD, Vocabulary

logger = logging.getLogger(__name__)

_CHECKPOINTS = ("best_model.pth.tar", "ckpt_model.pth.tar")
_OF_AN_EPOCH = re.compile(r"ckpt_epoch,(\d+)_model\.pth\.tar")  # With their --save_all_from.
_ARGUMENTS = "args.yaml"  # Their command line, which they save beside the options.
_PROCESSED = "nans,{nans}_maxlength,{maxlength}_minwcount,{minwcount}_nlp,{nlp}_pad,{pad}_trainsplit,{trainsplit}"
_WORDS, _ANSWERS = "wid_to_word.pickle", "aid_to_ans.pickle"


def import_run(
    source: PathLike, out: PathLike, vocabulary: PathLike | None = None, data: PathLike | None = None
) -> None:
    """Makes a run of a checkpoint of the authors' code. No code in any of its files is run.

    Args:
        source: the checkpoint, or its folder, which also holds the YAML file of its options.
        out: a new folder.
        vocabulary: the folder of `wid_to_word.pickle` and `aid_to_ans.pickle`, if they are neither beside the
            checkpoint nor where the options say.
        data: a data set with the very features that the checkpoint was trained on. The run then takes those.
    """
    require_new_folder(out)
    checkpoint = _checkpoint(Path(source))
    options_file, options = _options(checkpoint.parent)
    state = read_state_dict(checkpoint)
    known = _vocabulary(Path(vocabulary or _vocabulary_folder(checkpoint.parent, options)))
    try:
        config = config_of(options, state)
        params = params_of(state, config)
        channels = len(params.get("attention", params["fusion"])["v"]["part0"]["kernel"])
        side, origin = options["coco"].get("size", 448) // 32, {"imported": options["coco"]["arch"]}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"Cannot import {checkpoint} with {options_file}: {cause}.") from error
    shape: tuple[int, ...] = (side, side, channels) if config.model.glimpses else (channels,)
    if data:
        store = config.store(Dataset(data).holding(QUESTIONS))
        shape, origin = store.shape, store.origin
    spec = VqaSpec(config, known, shape, origin)
    found = traverse_util.flatten_dict(params, sep="/")
    for path, wanted in traverse_util.flatten_dict(spec.template()["params"], sep="/").items():
        if found[path].shape != wanted.shape:
            raise UserError(
                f"{checkpoint} has {path} of shape {found[path].shape}, but {options_file.name}, {len(known.words):,} "
                f"words, {len(known.answers):,} answers and features of {shape[-1]} channels need {wanted.shape}. "
                "Are they all from this training?"
            )
    learnt = dict.fromkeys(map(vqa_alias, config.trained_splits))
    record = RunRecord(spec, Path(data) if data else None, {}, "import-run", learnt=learnt)
    record.write_with({"params": params}, 1, as_path(out))
    logger.info("Imported %s to %s", checkpoint, out)


def _checkpoint(source: Path) -> Path:
    if found := next((file for file in (source, *(source / name for name in _CHECKPOINTS)) if file.is_file()), None):
        return found
    by_epoch = {int(match[1]): file for file in source.glob("ckpt_*") if (match := _OF_AN_EPOCH.fullmatch(file.name))}
    if by_epoch:
        return by_epoch[max(by_epoch)]
    raise UserError(f"{source} is no checkpoint, and holds neither {' nor '.join(_CHECKPOINTS)}.")


def _options(folder: Path) -> tuple[Path, Any]:
    files = sorted(file for pattern in ("[!.]*.yaml", "[!.]*.yml") for file in folder.glob(pattern))
    files = [file for file in files if file.name != _ARGUMENTS]
    if len(files) != 1:
        raise UserError(
            f"{folder} must hold one YAML file beside any {_ARGUMENTS}, the options of the training, "
            f"and holds {len(files)}."
        )
    with reading(files[0]) as file:
        return files[0], yaml.safe_load(file)


def _vocabulary_folder(logs: Path, options: Any) -> Path:
    """The options give it from where their code ran, which is above its logs."""
    try:
        processed = Path(options["vqa"]["dir"], "processed", _PROCESSED.format_map(options["vqa"]))
    except KeyError, TypeError:
        return logs
    folders = logs, *(root / processed for root in logs.absolute().parents)
    return next((folder for folder in folders if (folder / _WORDS).is_file()), logs)


def _vocabulary(folder: Path) -> Vocabulary:
    if missing := [name for name in (_WORDS, _ANSWERS) if not (folder / name).is_file()]:
        raise UserError(
            f"{folder} has no {missing[0]}. The authors' code keeps it in data/vqa/processed/OPTIONS: "
            "give that folder with --vocabulary."
        )
    by_id, answers = read_plain(folder / _WORDS), read_plain(folder / _ANSWERS)
    words: list[Any] = [by_id.get(n + 1) for n in range(len(by_id))] if isinstance(by_id, dict) else []
    if UNKNOWN_WORD not in words or not all(isinstance(word, str) for word in words):
        raise UserError(f"{folder / _WORDS} must map the ids from 1 on to words, with {UNKNOWN_WORD} among them.")
    if not answers or not isinstance(answers, list) or not all(isinstance(answer, str) for answer in answers):
        raise UserError(f"{folder / _ANSWERS} must hold a list of answers.")
    return Vocabulary(words, answers)
