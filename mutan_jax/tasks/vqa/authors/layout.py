"""The authors' options as a config, and their state dict as parameters. What ours cannot express is refused."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mutan_jax.aliases import Tensors
from mutan_jax.errors import first_few
from mutan_jax.tasks.vqa.config import VqaConfig
from mutan_jax.training.config import FusionSection

_ARCHITECTURES = ("MutanNoAtt", "MutanAtt", "MLBNoAtt", "MLBAtt")
_EMBEDDING, _CELL = "seq2vec.embedding.weight", "seq2vec.rnn.gru_cell"
Options = Mapping[str, Any]


def config_of(options: Options, state: Tensors) -> VqaConfig:
    """Raises a KeyError for a missing option, and a ValueError for one that we have no model for."""
    model, vqa = options["model"], options["vqa"]
    _require("model.arch", model["arch"], *_ARCHITECTURES)
    _require("model.seq2vec.type", model["seq2vec"].get("type"), "BayesianUniSkip")
    _require("vqa.nlp", vqa["nlp"], "mcb")
    _require("vqa.pad", vqa["pad"], "right")
    is_mutan, glimpses = model["arch"].startswith("Mutan"), 0
    sections: dict[str, Any] = {}
    if not model["arch"].endswith("NoAtt"):
        attention, glimpses = model["attention"], model["attention"]["nb_glimpses"]
        if is_mutan:  # The authors' code would apply it twice.
            _require("model.attention.activation_mm", attention.get("activation_mm"), None)
        sections["attention"] = _fusion(attention, is_mutan, attention.get("activation_mm"))
    after_core = [model["classif"].get("activation"), model["fusion"].get("activation_mm") if is_mutan else None]
    if all(after_core):
        raise ValueError("both model.fusion.activation_mm and model.classif.activation follow the core")
    sections["fusion"] = _fusion(model["fusion"], is_mutan, after_core[0] or after_core[1], max(1, glimpses))
    sizes = {"embedding_size": state[_EMBEDDING].shape[1], "size": len(state[f"{_CELL}.weight_hr.weight"])}
    return VqaConfig(task="vqa", dtype="float32").override(
        {
            "batch_size": options["optim"]["batch_size"],
            "epochs": options["optim"]["epochs"],
            "optimizer.learning_rate": options["optim"]["lr"],
            "splits": "train+val" if vqa["trainsplit"] == "trainval" else "train",
            "text.max_words": vqa["maxlength"],
            "answers": {"classes": vqa["nans"], "targets": "sampled" if vqa.get("samplingans") else "commonest"},
            "model": sections | {"glimpses": glimpses, "encoder": sizes | {"dropout": model["seq2vec"]["dropout"]}},
        }
    )


def params_of(state: Tensors, config: VqaConfig) -> dict[str, Any]:
    left = dict(state)

    def kernel(name: str) -> np.ndarray:
        weight = left.pop(f"{name}.weight")
        return weight.reshape(len(weight), -1).T

    def linear(name: str) -> Tensors:
        return {"kernel": kernel(name), "bias": left.pop(f"{name}.bias")}

    def fusion(section: FusionSection, q: str, vs: list[str], core: str, output: str) -> dict[str, Any]:
        tree: dict[str, Any] = {"q": {"part0": linear(q)}, "v": {f"part{n}": linear(v) for n, v in enumerate(vs)}}
        tree["output_kernel"], tree["output_bias"] = linear(output).values()
        for ours, theirs in {"m": "hq", "n": "hv"}.items() if section.kind == "mutan" else ():
            terms = [linear(f"{core}.list_linear_{theirs}.{r}") for r in range(section.rank)]
            tree[ours] = np.stack([term["kernel"] for term in terms], axis=1)
            tree[f"{ours}_bias"] = np.stack([term["bias"] for term in terms])
        return tree

    encoder = {"embedding": left.pop(_EMBEDDING)}
    for gate, letter in {"reset": "r", "update": "i", "candidate": "n"}.items():
        encoder[f"{gate}_input"], encoder[f"{gate}_bias"] = linear(f"{_CELL}.weight_i{letter}").values()
        encoder[f"{gate}_state"] = kernel(f"{_CELL}.weight_h{letter}")
    model, tree = config.model, {"encoder": encoder}
    if model.glimpses:
        glimpses = [f"list_linear_v_fusion.{n}" for n in range(model.glimpses)]
        tree["attention"] = fusion(model.attention, "linear_q_att", ["conv_v_att"], "fusion_att", "conv_att")
        tree["fusion"] = fusion(model.fusion, "linear_q_fusion", glimpses, "fusion_classif", "linear_classif")
    else:
        tree["fusion"] = fusion(model.fusion, "fusion.linear_q", ["fusion.linear_v"], "fusion", "linear_classif")
    if left:
        raise ValueError(f"the options have no place for the weights {first_few(list(left))}")
    return tree


def _fusion(section: Options, is_mutan: bool, after_core: str | None, glimpses: int = 1) -> dict[str, Any]:
    _require("activation_q", section.get("activation_q"), section.get("activation_v"))
    for key in ("activation_hq", "activation_hv"):
        _require(key, section.get(key), None)
    shared = {"activation": section.get("activation_v", "none"), "core_activation": after_core or "none"}
    shared["dropout"] = section["dropout_v"]  # Ours has one rate for a fusion. It matters only to fine-tuning.
    if not is_mutan:
        return shared | {"kind": "mlb", "size": section["dim_h"] * glimpses}
    sizes = {"q_size": "dim_hq", "v_size": "dim_hv", "core_size": "dim_mm", "rank": "R"}
    return shared | {"kind": "mutan"} | {ours: section[theirs] for ours, theirs in sizes.items()}


def _require(key: str, value: Any, *allowed: Any) -> None:
    if value not in allowed:
        raise ValueError(f"{key} is {value}, and only {' or '.join(str(each or 'none') for each in allowed)} imports")
