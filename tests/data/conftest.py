import logging

import pytest


@pytest.fixture
def said(caplog, monkeypatch):
    """Returns what the library has printed so far."""
    monkeypatch.setattr(logging.getLogger("mutan_jax"), "propagate", True)
    caplog.set_level(logging.INFO, "mutan_jax")
    return lambda: caplog.text
