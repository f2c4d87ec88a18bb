"""A published text tower with its own tokenizer, from a folder or the Hugging Face hub."""

import functools
import hashlib
import itertools
import string
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tokenizers
from jaxtyping import Array, Float, Int, PyTree

from mutan_jax.aliases import Origin, Tensors
from mutan_jax.errors import UserError, unknown
from mutan_jax.models.towers import TextTower
from mutan_jax.models.towers.published import Weights, architecture, require_shapes
from mutan_jax.models.towers.published_texts import FAMILIES
from mutan_jax.nn.backend import for_cpu
from mutan_jax.nn.precision import matmul_precision
from mutan_jax.parallel import devices
from mutan_jax.storage import pretrained
from mutan_jax.storage.hub import CONFIG, TOKENIZER
from mutan_jax.storage.pretrained import Pretrained, settings_digest
from mutan_jax.storage.reading import read_bytes

ROLE = "tower"
_POOLINGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "first", "mean": "mean", "cls": "first"}
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_TOKENS_ON_A_CPU, _TOKENS_ON_AN_ACCELERATOR = 2048, 32_768  # At a time.


class PretrainedText:
    """Reads only what is asked for, so that texts which are cached need no weights.

    `place` has the name under `tower`. Where it is a run's whole origin, any other weights or settings are refused.
    """

    def __init__(self, place: Origin) -> None:
        self._place = place

    @functools.cached_property
    def origin(self) -> Origin:
        if "weights" in self._place:
            return self._place
        return self.checkpoint.place | {"weights": self._weights[1], "settings": self._settings}

    @functools.cached_property
    def checkpoint(self) -> Pretrained:
        return Pretrained(ROLE, self._place[ROLE], self._place.get("revision"))

    @functools.cached_property
    def module(self) -> TextTower:
        self._require_same("settings", self._settings)
        return self._stated_module

    @property
    def tensors(self) -> Tensors:
        self._require_same("weights", self._weights[1])
        return self._weights[0]

    @functools.cached_property
    def params(self) -> PyTree:
        module, weights = self.module, Weights(self.tensors)
        with self.checkpoint.read_as("text tower"):
            params = FAMILIES[self.checkpoint.config["model_type"]].params(module, weights)
            require_shapes(module, params, jax.ShapeDtypeStruct((1, 1), jnp.int32))
        return params

    def tokens(self, texts: Sequence[str], cut: bool = True) -> Int[np.ndarray, "texts tokens"]:
        """Returns the tokenizer's ids plus 1, cut to the tower's limit and padded with 0 to the longest.

        Unless `cut`, one more is kept, which shows the texts that pass the limit.
        """
        lowers, strips = self._cleaning
        texts = [text.encode(errors="replace").decode() for text in texts]  # A terminal can send a lone surrogate.
        texts = [text.lower() for text in texts] if lowers else texts
        texts = [text.translate(_NO_PUNCTUATION) for text in texts] if strips else texts
        limit = tokenizers.Truncation(max_length=self.module.max_tokens + (not cut))
        encodings = self._tokenizer.encode_batch(texts, encode_special_tokens=True, padding=None, truncation=limit)
        lengths = np.array(list(map(len, encodings)))
        present = np.arange(lengths.max(initial=1)) < lengths[:, None]
        tokens = np.zeros(present.shape, np.int32)
        tokens[present] = np.fromiter(itertools.chain.from_iterable(each.ids for each in encodings), np.int32) + 1
        return tokens

    def padded(self, tokens: Int[np.ndarray, "texts tokens"]) -> Int[np.ndarray, "texts width"]:
        """Brings a batch to one of a few widths, as each is compiled for."""
        width = int(self._widths(np.count_nonzero(tokens, axis=1)).max())
        return np.pad(tokens[:, :width], [(0, 0), (0, max(0, width - tokens.shape[1]))])

    def embed(self, tokens: Int[np.ndarray, "texts tokens"]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the numbers of some texts and their embeddings. Texts of like length go together."""
        widths = self._widths(np.count_nonzero(tokens, axis=1))
        at_once = jax.local_device_count() * (_TOKENS_ON_A_CPU if for_cpu() else _TOKENS_ON_AN_ACCELERATOR)
        for width in np.unique(widths).tolist():
            rows = np.flatnonzero(widths == width)
            size = min(max(1, at_once // width), devices.power_of_two(len(rows)))
            parts = list(devices.slices(rows, size))
            batches = (self.padded(tokens[part]) for part in parts)
            yield from zip(parts, devices.map_batches(self._compiled, self._on_devices, batches, size), strict=True)

    def apply(self, params: PyTree, tokens: Int[Array, "texts tokens"]) -> Float[Array, "texts size"]:
        """Rounds to float16, as the features of photos are."""
        with matmul_precision():
            return jnp.asarray(self.module.apply({"params": params}, tokens), jnp.float16)

    def logit_scaling(self) -> dict[str, np.ndarray]:
        """Returns the `scale` and the `bias` that turn its cosine with its own image tower into a logit."""
        weights = Weights(self.tensors)
        if "logit_scale" not in weights:
            raise UserError(f"{self._place[ROLE]} was not trained to match photos with text, as SigLIP and CLIP were.")
        bias = weights["logit_bias"] if "logit_bias" in weights else np.zeros((), np.float32)
        return {"scale": np.exp(weights["logit_scale"]).reshape(()), "bias": bias.reshape(())}

    def _widths(self, lengths: np.ndarray) -> np.ndarray:
        if self.module.mask == "none":
            return np.full_like(lengths, self.module.max_tokens)
        step = np.maximum(4, 2 ** np.floor(np.log2(lengths.clip(1))).astype(int) // 2)
        return (lengths + -lengths % step).clip(1, self.module.max_tokens)

    def _require_same(self, key: str, digest: str) -> None:
        if self._place.get(key, digest) != digest:
            change = f"its {key} were {self._place[key]:.12} and are {digest:.12}"
            raise UserError(f"The text tower {self._place[ROLE]} has changed: {change}.")

    @functools.cached_property
    def _compiled(self) -> Any:
        return devices.data_parallel(self.apply)

    @functools.cached_property
    def _on_devices(self) -> PyTree:
        return jax.device_put(self.params, devices.replicated())

    @functools.cached_property
    def _weights(self) -> tuple[Tensors, str]:
        return self.checkpoint.weights()

    @functools.cached_property
    def _settings(self) -> str:
        tokenizer = hashlib.sha256(read_bytes(self.checkpoint.folder / TOKENIZER)).hexdigest()
        return settings_digest(architecture(self._stated_module), tokenizer, self._cleaning)

    @functools.cached_property
    def _tokenizer(self) -> Any:
        content = read_bytes(self.checkpoint.folder / TOKENIZER)
        with self.checkpoint.read_as("text tower"):
            return tokenizers.Tokenizer.from_str(content.decode()).compile()

    @functools.cached_property
    def _cleaning(self) -> tuple[bool, bool]:
        """Whether to lower the case and drop punctuation first, which SigLIP's `tokenizer.json` does only in part."""
        is_siglip = self.checkpoint.config.get("model_type") == "siglip"
        stated = self.checkpoint.settings(pretrained.TOKENIZER_CONFIG if is_siglip else pretrained.SENTENCE_CONFIG, {})
        return stated.get("do_lower_case", is_siglip), stated.get("tokenizer_class") == "SiglipTokenizer"

    @functools.cached_property
    def _stated_module(self) -> TextTower:
        checkpoint = self.checkpoint
        kind = checkpoint.config.get("model_type", "")
        if kind not in FAMILIES:
            raise unknown(f"model_type of a text tower in {checkpoint.folder / CONFIG}:", kind, FAMILIES)
        with checkpoint.read_as("text tower"):
            tower = _with_sentence_modules(FAMILIES[kind].tower(checkpoint.config), checkpoint)
        if tower.mask != "none":
            return tower
        pad = checkpoint.settings(pretrained.TOKENIZER_CONFIG, {}).get("pad_token", "")
        pad_id = self._tokenizer.token_to_id(pad["content"] if isinstance(pad, dict) else pad)
        if pad_id is None:
            raise UserError(f"{checkpoint.folder / pretrained.TOKENIZER_CONFIG} names no pad_token of its tokenizer.")
        return tower.clone(pad_id=pad_id)


def _with_sentence_modules(tower: TextTower, checkpoint: Pretrained) -> TextTower:
    """A sentence-transformer states its own limit, pooling and scaling."""
    modules = {module["type"].rpartition(".")[2] for module in checkpoint.settings(pretrained.MODULES, [])}
    if not modules:
        return tower
    stated = checkpoint.settings(pretrained.POOLING, {})
    modes = [key for key, on in stated.items() if key.startswith("pooling_mode_") and on] or [stated["pooling_mode"]]
    unsupported = modules - {"Transformer", "Pooling", "Normalize"} | (set(modes) - _POOLINGS.keys())
    if unsupported or len(modes) > 1:
        raise ValueError(f"it has {' and '.join(sorted(unsupported or modes))}")
    limit = checkpoint.settings(pretrained.SENTENCE_CONFIG, {}).get("max_seq_length") or tower.max_tokens
    return tower.clone(
        max_tokens=min(limit, tower.max_tokens), pooling=_POOLINGS[modes[0]], unit_length="Normalize" in modules
    )
