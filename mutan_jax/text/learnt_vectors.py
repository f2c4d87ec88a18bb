"""Word vectors from the training split alone. Row i of each result is that of word id i."""

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from jaxtyping import Float, Int

SOURCES = ("cooccurrence", "cca")

_CCA_WORDS = 6000  # The commonest. The ridge leaves next to nothing of rarer ones, and the cost is cubic.
_WORD_RIDGE, _IMAGE_RIDGE = 1e-3, 1.5  # The second is relative to a channel's mean variance.

Vectors = Float[np.ndarray, "words size"]


def from_cooccurrence(tokens: Int[np.ndarray, "texts t"], owners: Int[np.ndarray, "texts"], size: int) -> Vectors:
    """Factors the positive mutual information of words that are said of the same image.

    This is the kind of matrix that skip-gram factors implicitly (Levy and Goldberg, 2014).
    """
    said = (_by_image(owners) @ _counts(tokens) > 0).astype(np.float32)
    together = (said.T @ said).tocoo()
    totals = together.sum(axis=1)
    contexts = totals**0.75  # Skip-gram's smoothing, which keeps rare words from dominating.
    information = np.log(together.data * contexts.sum() / (totals[together.row] * contexts[together.col]))
    together.data = np.maximum(information, 0)
    if not together.data.any():
        return np.zeros((len(totals), 1), np.float32)
    left, values, _ = scipy.sparse.linalg.svds(together.tocsr(), min(size, len(totals) - 1), rng=0)
    return (left * np.sqrt(values))[:, ::-1]


def from_cca(
    tokens: Int[np.ndarray, "texts t"],
    owners: Int[np.ndarray, "texts"],
    features: Float[np.ndarray, "images d"],
    size: int,
) -> Vectors:
    """Returns the vectors whose sum over a text correlates best with a linear map of its image's features."""
    counts = _counts(tokens)[:, :_CCA_WORDS]
    mean = counts.mean(axis=0)
    features = features - features.mean(axis=0)
    features /= features.std() or 1
    words = _cholesky((counts.T @ counts).toarray() / len(owners) - np.outer(mean, mean), _WORD_RIDGE)
    images = _cholesky(features.T @ features / len(features), _IMAGE_RIDGE)
    by_image = _by_image(owners)
    cross = ((by_image @ counts).T @ features - np.outer(mean, by_image.sum(axis=1) @ features)) / len(owners)
    whitened = _solve(images, _solve(words, cross).T).T
    # Each direction comes out scaled by its correlation, so that the reliable ones weigh most.
    return _solve(words, _leading(whitened, size), trans="T")


def principal_components(vectors: Vectors, size: int) -> Vectors:
    return _leading(vectors - vectors.mean(axis=0), size)


def _leading(matrix: np.ndarray, size: int) -> np.ndarray:
    """Projects the rows onto their `size` leading singular directions."""
    _, directions = scipy.linalg.eigh(matrix.T @ matrix)
    return matrix @ directions[:, ::-1][:, :size]


def _counts(tokens: np.ndarray) -> scipy.sparse.csr_array:
    texts, places = np.nonzero(tokens)
    entries = np.ones(len(texts), np.float32), (texts, tokens[texts, places])
    return scipy.sparse.csr_array(entries, shape=(len(tokens), tokens.max() + 1))


def _by_image(owners: np.ndarray) -> scipy.sparse.csr_array:
    """Returns the matrix that adds up the texts of each image."""
    return scipy.sparse.csr_array((np.ones(len(owners), np.float32), (owners, np.arange(len(owners)))))


def _cholesky(covariance: np.ndarray, ridge: float) -> np.ndarray:
    covariance[np.diag_indices_from(covariance)] += ridge
    return scipy.linalg.cholesky(covariance, lower=True)


def _solve(lower: np.ndarray, right: np.ndarray, trans: str = "N") -> np.ndarray:
    return scipy.linalg.solve_triangular(lower, right, trans, lower=True)
