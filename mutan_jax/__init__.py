"""MUTAN, Tucker fusion for visual question answering, in JAX and Flax.

Names load on first use, so importing the package is quick, starts no backend and imports no TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mutan_jax.config import load_config as load_config
    from mutan_jax.config import make_config as make_config
    from mutan_jax.data.prepare import prepare as prepare
    from mutan_jax.errors import UserError as UserError
    from mutan_jax.experiment import train as train
    from mutan_jax.features.extract import extract as extract
    from mutan_jax.losses import answer_loss as answer_loss
    from mutan_jax.pictures import draw_attention as draw_attention
    from mutan_jax.run import load as load
    from mutan_jax.tasks.answerer import make_model as make_model
    from mutan_jax.tasks.scoring import score as score
    from mutan_jax.training.step import create_state as create_state
    from mutan_jax.training.step import train_step as train_step

_MODULE_OF = {
    "UserError": "errors",
    "answer_loss": "losses",
    "create_state": "training.step",
    "draw_attention": "pictures",
    "extract": "features.extract",
    "load": "run",
    "load_config": "config",
    "make_config": "config",
    "make_model": "tasks.answerer",
    "prepare": "data.prepare",
    "score": "tasks.scoring",
    "train": "experiment",
    "train_step": "training.step",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
