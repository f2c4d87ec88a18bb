"""MUTAN for visual question answering and m-CNN for image-sentence retrieval, in JAX and Flax.

Names load on first use, so importing the package is quick, starts no backend and imports no TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mutan_jax.analysis.comparison import compare as compare
    from mutan_jax.analysis.cores import spectra as spectra
    from mutan_jax.analysis.cores import truncate as truncate
    from mutan_jax.analysis.equations import explain as explain
    from mutan_jax.analysis.inspection import inspect as inspect
    from mutan_jax.analysis.ranks import accuracy_by_rank as accuracy_by_rank
    from mutan_jax.analysis.ranks import attention_by_rank as attention_by_rank
    from mutan_jax.analysis.sweeps import sweep as sweep
    from mutan_jax.authors.import_run import import_run as import_run
    from mutan_jax.config import load_config as load_config
    from mutan_jax.config import make_config as make_config
    from mutan_jax.data.prepare import prepare as prepare
    from mutan_jax.errors import UserError as UserError
    from mutan_jax.experiment import train as train
    from mutan_jax.exporting import export as export
    from mutan_jax.features.extract import extract as extract
    from mutan_jax.features.importing import import_features as import_features
    from mutan_jax.losses import answer_loss as answer_loss
    from mutan_jax.losses import hardest_hinge_loss as hardest_hinge_loss
    from mutan_jax.losses import hinge_loss as hinge_loss
    from mutan_jax.losses import negatives_mask as negatives_mask
    from mutan_jax.losses import sampled_hinge_loss as sampled_hinge_loss
    from mutan_jax.losses import softmax_loss as softmax_loss
    from mutan_jax.pages.report import report as report
    from mutan_jax.pages.serve import serve as serve
    from mutan_jax.pictures import draw_attention as draw_attention
    from mutan_jax.run import evaluate as evaluate
    from mutan_jax.run import load as load
    from mutan_jax.run import predict as predict
    from mutan_jax.tasks.blueprint import make_model as make_model
    from mutan_jax.tasks.negatives import batch_scores as batch_scores
    from mutan_jax.tasks.scoring import score as score
    from mutan_jax.training.step import create_state as create_state
    from mutan_jax.training.step import train_step as train_step

_MODULE_OF = {
    "UserError": "errors",
    "accuracy_by_rank": "analysis.ranks",
    "answer_loss": "losses",
    "attention_by_rank": "analysis.ranks",
    "batch_scores": "tasks.negatives",
    "compare": "analysis.comparison",
    "create_state": "training.step",
    "draw_attention": "pictures",
    "evaluate": "run",
    "explain": "analysis.equations",
    "export": "exporting",
    "extract": "features.extract",
    "hardest_hinge_loss": "losses",
    "hinge_loss": "losses",
    "import_features": "features.importing",
    "import_run": "authors.import_run",
    "inspect": "analysis.inspection",
    "load": "run",
    "load_config": "config",
    "make_config": "config",
    "make_model": "tasks.blueprint",
    "negatives_mask": "losses",
    "predict": "run",
    "prepare": "data.prepare",
    "report": "pages.report",
    "sampled_hinge_loss": "losses",
    "score": "tasks.scoring",
    "serve": "pages.serve",
    "softmax_loss": "losses",
    "spectra": "analysis.cores",
    "sweep": "analysis.sweeps",
    "train": "experiment",
    "train_step": "training.step",
    "truncate": "analysis.cores",
}
__all__ = [name for name in _MODULE_OF if name != "serve"]  # `import *` must work without the extra.


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_MODULE_OF])
