"""Names for the plain dictionaries that pass between the parts. Importing this loads no library."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

type Batch = dict[str, Any]  # Arrays with one row per example.
type Manifest = dict[str, Any]  # The JSON file that describes one of our folders.
type Origin = dict[str, Any]  # How a set of features was made.
type Report = dict[str, Any]  # A result, as `--json` prints it.
type Settings = dict[str, Any]  # Config values by key.
type Tensors = dict[str, np.ndarray]
