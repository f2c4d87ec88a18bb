"""Saying in words which of a split's photos a model had learnt from."""

from mutan_jax.aliases import Report

_NOTES = {
    "left_out": "Left out: {count:,} examples on {images:,} photos that the model learnt from.",
    "seen": "Seen: {count:,} of the examples scored are on {images:,} photos that the model learnt from.",
    "damaged": "Left out: {count:,} examples on {images:,} photos that could not be read.",
}


def overlap_notes(report: Report) -> list[str]:
    return [note.format(**report[key]) for key, note in _NOTES.items() if key in report]
