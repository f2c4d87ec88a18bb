"""Metrics, as pure functions of strings."""

from mutan_jax.metrics.report import METRICS, accuracy
from mutan_jax.metrics.vqa import RULES, consensus, vqa_score

__all__ = ["METRICS", "RULES", "accuracy", "consensus", "vqa_score"]
