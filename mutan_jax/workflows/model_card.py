"""An export's README, in the form of a model card on the Hugging Face hub."""

import importlib.metadata
import json

from mutan_jax.aliases import Origin
from mutan_jax.fusion.costs import count_values
from mutan_jax.runs.record import RunRecord
from mutan_jax.runs.run import Run
from mutan_jax.storage.spreadsheets import markdown_text
from mutan_jax.text.tower import ROLE
from mutan_jax.training.curves import read_curves

CARD = "README.md"

_TEXT = """\
---
{front_matter}
---

# {title}

A model of mutan-jax {version}.

| | |
|---|---|
{rows}

## Use

```python
import mutan_jax

run = mutan_jax.load("hf://OWNER/NAME")  # Or this folder.
```

`model.jax` is the same model as a `jax.export` program, written by JAX {jax_version}. JAX promises to load such a
program for six months, and no older JAX need load it. After that, `mutan export` writes it anew from this folder, whose
other files every later release opens.

## Limits

It knows only what it was trained on, with any bias of that data and of its backbone, whose licences also apply. A
validation score has chosen the weights, so expect less on new photos.
"""


def model_card(run: Run, record: RunRecord) -> str:
    """`record` is that of the export, which holds no local path."""
    spec, origin = record.spec, record.spec.origin
    scores = next((line for line in read_curves(run.folder) if line["step"] == run.step and "loss" not in line), {})
    facts = {
        "Parameters": f"{count_values(run.variables['params']):,}",
        "Step of the weights": f"{run.step:,}",
        "Features": f"{_name(origin, 'backbone') or 'imported'}, {' x '.join(map(str, spec.shape))}",
        "Text": _name(spec.tower.origin, ROLE)
        if spec.tower
        else f"{len(spec.vocabulary.words) - 1:,} words of its own",
        "Answers": f"{len(spec.vocabulary.answers):,}" if spec.vocabulary.answers else "",
        "Started from": record.parent["name"] if record.parent else "",
        **{
            name.replace("val_", "Validation: ").replace("_", " "): f"{scores[name]:.2f}"
            for name in scores
            if name != "step"
        },
    }
    on_the_hub = [
        each[key]
        for each in (origin, spec.tower.origin if spec.tower else {})
        for key in ("backbone", ROLE)
        if key in each and "revision" in each
    ]
    metadata = {"library_name": "mutan-jax", "tags": ["jax", spec.config.task], "base_model": sorted(set(on_the_hub))}
    return _TEXT.format(
        front_matter="\n".join(f"{key}: {json.dumps(value)}" for key, value in metadata.items() if value),
        title=spec.TITLE,
        version=importlib.metadata.version("mutan-jax"),
        jax_version=importlib.metadata.version("jax"),
        rows="\n".join(f"| {name} | {markdown_text(value)} |" for name, value in facts.items() if value),
    )


def _name(origin: Origin, role: str) -> str:
    return origin.get(role, "").removeprefix("./")
