"""Prints the seconds that `transformers` takes for a photo and for a text, in each form. It has its own environment."""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence

_HUGE_PAGES = "glibc.malloc.hugetlb=1"


def seconds_each(work: Callable[[Sequence[str]], object], items: Sequence[str], batch_size: int) -> float:
    work(items[:batch_size])
    began = time.perf_counter()
    for start in range(0, len(items), batch_size):
        work(items[start : start + batch_size])
    return (time.perf_counter() - began) / len(items)


def main(name: str, inputs: str) -> None:
    import torch
    import transformers
    from PIL import Image

    torch.set_grad_enabled(False)
    files, texts = json.loads(inputs)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = transformers.AutoModel.from_pretrained(name).eval().to(device)
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def of_photos(files: Sequence[str]) -> object:
        pixels = processor(list(map(Image.open, files)), return_tensors="pt").pixel_values
        return model.vision_model(pixels.to(device)).last_hidden_state.half().cpu()

    def of_texts(texts: Sequence[str]) -> object:
        ids = tokenizer(texts, padding="max_length", return_tensors="pt").input_ids
        return model.text_model(ids.to(device)).pooler_output.half().cpu()

    sides = (of_photos, files, (2, 8)), (of_texts, texts, (8, 32))
    found = [{f"batches of {size}": seconds_each(work, items, size) for size in sizes} for work, items, sizes in sides]
    for layer in (*model.vision_model.encoder.layers, *model.text_model.encoder.layers):
        layer.compile()
    for forms, (work, items, sizes) in zip(found, sides, strict=True):
        forms[f"compiled, batches of {sizes[-1]}"] = seconds_each(work, items, sizes[-1])
    print(json.dumps(found))


if __name__ == "__main__":
    if os.environ.get("GLIBC_TUNABLES") != _HUGE_PAGES:
        os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": _HUGE_PAGES})
    main(*sys.argv[1:])
