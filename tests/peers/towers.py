"""What `transformers` gives for the towers. It needs an older `tokenizers`, so it runs in an environment of its own.

.venv-transformers/bin/python tests/peers/towers.py small tests/reference/towers
.venv-transformers/bin/python tests/peers/towers.py outputs NAME PHOTO OUT.npz
"""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

TEXTS = ["A red wall .", "Is the wall BLUE/green, or <what> colour? \xdcn\xef 红", "yes", "the white wall is " * 200]
WORDS = "a the is it what color wall all over yes no red green blue yellow black white"


def outputs(name, photo, out):
    import torch
    import transformers
    from huggingface_hub import snapshot_download

    torch.set_grad_enabled(False)
    folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=["*.json"]))
    model, found = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval(), {}
    is_pair = hasattr(model, "text_model")
    if (folder / "preprocessor_config.json").exists():
        if "ViTForImageClassification" in (model.config.architectures or []):
            model.pooler = None  # It has no weights.
        processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
        pixels = processor(Image.open(photo), return_tensors="pt").pixel_values
        result = model.get_image_features(pixels) if is_pair else model(pixels)
        found["states"] = result.last_hidden_state[0]
        found["pooled"] = found["states"][0] if result.pooler_output is None else result.pooler_output[0]
        if model.config.model_type == "siglip":
            found["alone"] = model.vision_model.head(found["states"][:, None])
    if (folder / "tokenizer.json").exists():
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        is_siglip = model.config.model_type == "siglip"
        limit = model.config.text_config.max_position_embeddings if is_pair else tokenizer.model_max_length
        if (folder / "modules.json").exists():
            limit = json.loads((folder / "sentence_bert_config.json").read_text())["max_seq_length"]
        texts = [text.lower() for text in TEXTS] if is_siglip else TEXTS  # As SigLIP 2's documentation asks.
        inputs = tokenizer(texts, padding="max_length", truncation=True, max_length=limit, return_tensors="pt")
        if is_pair:
            mask = {} if is_siglip else {"attention_mask": inputs.attention_mask}
            both = model(input_ids=inputs.input_ids, pixel_values=pixels, **mask)
            found["texts"] = model.get_text_features(inputs.input_ids, **mask).pooler_output
            found["logits"] = both.logits_per_text
        else:
            states = model(inputs.input_ids, inputs.attention_mask).last_hidden_state
            found["words"], found["texts"] = states[2, :3], sentence_vectors(states, inputs.attention_mask, folder)
    np.savez(out, **{key: value.numpy() for key, value in found.items()})


def sentence_vectors(states, mask, folder):
    modules = (folder / "modules.json").read_text() if (folder / "modules.json").exists() else ""
    vectors = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    if modules and json.loads((folder / "1_Pooling/config.json").read_text())["pooling_mode_cls_token"]:
        vectors = states[:, 0]
    return vectors / vectors.norm(dim=1, keepdim=True) if "Normalize" in modules else vectors


def small(folder):
    """Writes a checkpoint of each family with random weights, and its outputs."""
    import torch
    import transformers as tf

    folder, random = Path(folder), np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    noise = Image.fromarray(random.integers(0, 256, (9, 13, 3), np.uint8))
    noise.resize((53, 37), Image.Resampling.BICUBIC).save(folder / "photo.png")
    block = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 12}
    image, text = block | {"image_size": 32, "patch_size": 8}, block | {"vocab_size": 24, "max_position_embeddings": 12}
    pair = {"text_config": text | {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 3}, "vision_config": image}
    square, short = {"size": {"height": 32, "width": 32}}, {"size": {"shortest_edge": 35}, "crop_size": 32}
    dino, bert = image | {"mlp_ratio": 2}, text | {"pad_token_id": 1}
    families = {
        "siglip": (tf.SiglipModel(tf.SiglipConfig(**pair)), tf.SiglipImageProcessorPil(**square)),
        "clip": (tf.CLIPModel(tf.CLIPConfig(projection_dim=6, **pair)), tf.CLIPImageProcessorPil(**short)),
        "vit": (tf.ViTModel(tf.ViTConfig(**image)), tf.ViTImageProcessorPil(**square)),
        "vit_classifier": (tf.ViTForImageClassification(tf.ViTConfig(**image)), tf.ViTImageProcessorPil(**square)),
        "dinov2": (tf.Dinov2Model(tf.Dinov2Config(**dino | {"image_size": 56})), tf.BitImageProcessorPil(**short)),
        "dinov2_swiglu": (
            tf.Dinov2Model(tf.Dinov2Config(use_swiglu_ffn=True, **dino | {"image_size": 24})),
            tf.BitImageProcessorPil(**short),
        ),
        "bert": (tf.BertForMaskedLM(tf.BertConfig(**bert)), None),
        "roberta": (tf.RobertaModel(tf.RobertaConfig(**bert | {"max_position_embeddings": 14})), None),
        "mpnet": (tf.MPNetModel(tf.MPNetConfig(**bert | {"max_position_embeddings": 162})), None),
    }
    torch.manual_seed(0)
    for name, (model, processor) in families.items():
        for key, weight in model.named_parameters():  # None keeps a start of 0 or 1, which would hide its absence.
            weight.data = torch.randn_like(weight) * 0.3 + ("norm" in key.lower() and key.endswith("weight"))
        model = model.bfloat16() if name == "roberta" else model
        model.save_pretrained(folder / name, max_shard_size="4KB" if name == "vit" else "1GB")
        if processor:
            processor.save_pretrained(folder / name)
        if not name.startswith(("vit", "dinov2")):
            write_tokenizer(folder / name, starts=name != "siglip")
        if name in ("roberta", "mpnet"):
            write_sentence_modules(folder / name, is_mean=name == "mpnet")
        outputs(str(folder / name), folder / "photo.png", folder / f"{name}.npz")


def write_tokenizer(folder, starts):
    import tokenizers

    special = ["<s>", "<pad>", "<unk>", "</s>"]
    ids = {word: index for index, word in enumerate([*special, *WORDS.split()])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token="<unk>"))
    tokenizer.add_special_tokens(special)
    tokenizer.normalizer = tokenizers.normalizers.Lowercase() if starts else None
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    ends = [("<s>", 0), ("</s>", 3)]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> " * starts + "$A </s>", None, ends)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>", "model_max_length": 12}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def write_sentence_modules(folder, is_mean):
    kinds = ["Transformer", "Pooling", *["Normalize"] * is_mean]
    files = {
        "modules.json": [{"type": f"sentence_transformers.models.{kind}"} for kind in kinds],
        "1_Pooling/config.json": {"pooling_mode_cls_token": not is_mean, "pooling_mode_mean_tokens": is_mean},
        "sentence_bert_config.json": {"max_seq_length": 150 if is_mean else 10},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))


if __name__ == "__main__":
    {"small": small, "outputs": outputs}[sys.argv[1]](*sys.argv[2:])
