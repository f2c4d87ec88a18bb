"""The published text towers, by the `model_type` of a checkpoint's config."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mutan_jax.errors import UserError
from mutan_jax.models.towers import published
from mutan_jax.models.towers.published import Layout, Params, Weights, block_shape
from mutan_jax.models.towers.text import TextTower


class Family(NamedTuple):
    """The tower needs only the config, so that a run whose texts are cached never reads the weights."""

    tower: Callable[[dict[str, Any]], TextTower]
    params: Callable[[TextTower, Weights], Params]


def _siglip(config: dict[str, Any]) -> TextTower:
    defaults = published.SIGLIP_DEFAULTS | {"vocab_size": 32_000, "max_position_embeddings": 64}
    config = defaults | config.get("text_config", {})
    size = config.get("projection_size") or config["hidden_size"]
    return _tower(config, mask="none", pooling="last", projection_size=size)


def _clip(config: dict[str, Any]) -> TextTower:
    sizes = {"hidden_size": 512, "num_attention_heads": 8, "intermediate_size": 2048}
    defaults = published.CLIP_DEFAULTS | sizes | {"vocab_size": 49_408, "max_position_embeddings": 77}
    size = config.get("projection_dim", 512)
    return _tower(defaults | config.get("text_config", {}), mask="causal", pooling="last", projection_size=size)


def _as_in_clip(projection: str) -> Callable[[TextTower, Weights], Params]:
    def params(tower: TextTower, weights: Weights) -> Params:
        own = weights.under("text_model.")
        return own.blocks(published.CLIP, tower.depth) | {
            "embedding": own["embeddings.token_embedding.weight"],
            "positions": own["embeddings.position_embedding.weight"][: tower.max_tokens],
            "output_norm": own.norm("final_layer_norm"),
            "projection": weights.dense(projection),
        }

    return params


def _bert_family(prefix: str, layout: Layout = published.BERT, first_position: int = 0) -> Family:
    def tower(config: dict[str, Any]) -> TextTower:
        config = published.BERT_DEFAULTS | config
        if config.get("position_embedding_type", "absolute") != "absolute" or config.get("is_decoder"):
            raise UserError("Only encoders with absolute positions are supported.")
        config["max_position_embeddings"] -= first_position
        return _tower(config, pre_norm=False, distance_buckets=config.get("relative_attention_num_buckets", 0))

    def params(tower: TextTower, weights: Weights) -> Params:
        own = weights.base_model(prefix)
        positions = own["embeddings.position_embeddings.weight"][first_position:][: tower.max_tokens]
        if (types := "embeddings.token_type_embeddings.weight") in own:  # A lone text is all of the first type.
            positions = positions + own[types][0]
        distances = {"distances": own["encoder.relative_attention_bias.weight"].T} if tower.distance_buckets else {}
        return {
            "embedding": own["embeddings.word_embeddings.weight"],
            "positions": positions,
            "input_norm": own.norm("embeddings.LayerNorm"),
            **distances,
            **own.blocks(layout, tower.depth),
        }

    return Family(tower, params)


def _tower(config: dict[str, Any], pre_norm: bool = True, **fields: Any) -> TextTower:
    depth, words, max_tokens = (config[key] for key in ("num_hidden_layers", "vocab_size", "max_position_embeddings"))
    return TextTower(block_shape(config, pre_norm), depth, words, max_tokens, **fields)


FAMILIES = {
    "siglip": Family(_siglip, _as_in_clip("text_model.head")),
    "clip": Family(_clip, _as_in_clip("text_projection")),
    "bert": _bert_family("bert."),
    "roberta": _bert_family("roberta.", first_position=2),
    "xlm-roberta": _bert_family("roberta.", first_position=2),
    "mpnet": _bert_family("mpnet.", published.MPNET, first_position=2),
}
