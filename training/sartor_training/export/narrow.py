"""Fits a ten-class model's weights into 16 integer columns, which CPUs multiply in one pass.

Two 7-bit planes would take 20 columns, and half as long again. But softmax ignores what all logits
share, so C classes have only C − 1 free directions. Each gets a column, and the columns that are
left correct the rounding where it matters most.
"""

import numpy as np

from sartor_training.export.graph import SEVEN_BITS
from sartor_training.fitting.validation import softmax

Matrix = np.ndarray

COLUMNS = 16
_TRIALS = 1000
_DAMPING = 1e-3  # of the mean variance; it stands for pixels that the sample hardly uses


def suits(pixels: int, classes: int) -> bool:
    return COLUMNS < 2 * classes <= COLUMNS + 4 and pixels <= 1024  # the work grows as pixels³


def factorise(weights: Matrix, bias: Matrix, sample: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """Integer Q [F, 16], R [16, C] and b, such that X Q R + b has the softmax of X W + bias."""
    W = weights - weights.mean(axis=1, keepdims=True, dtype=float)
    covariance = np.cov(sample.T)  # [F, F]
    covariance += np.eye(len(W)) * _DAMPING * (covariance.diagonal().mean() + 1)

    def read_out(Q: Matrix) -> Matrix:
        """The R that brings X Q R closest to X W."""
        return np.asarray(np.linalg.lstsq(Q.T @ covariance @ Q, Q.T @ covariance @ W)[0])

    free = W.shape[1] - 1
    Q = _rounded(_even_columns(W, free), covariance)
    error = (W - Q @ read_out(Q)) @ _rivalry(sample @ W + bias)
    worst = np.linalg.eigh(error.T @ covariance @ error).eigenvectors[:, free - COLUMNS :]
    Q = np.hstack([Q, _rounded(error @ worst, covariance)])
    R = read_out(Q)
    return Q, R, bias + sample.mean(axis=0) @ (W - Q @ R)


def _even_columns(W: Matrix, count: int) -> Matrix:
    """W along perpendicular directions that have no outlying weight, and so round finely."""
    chance, columns = np.random.default_rng(0), []
    unused = np.linalg.eigh(W.T @ W).eigenvectors[:, -count:]  # [C, count]
    for _ in range(count):
        trials = unused @ chance.normal(size=(count, _TRIALS))
        trials /= np.linalg.norm(trials, axis=0)
        best = trials[:, abs(W @ trials).max(axis=0).argmin()]
        columns.append(W @ best)
        unused = unused - np.outer(best, best @ unused)
    return np.column_stack(columns)


def _rivalry(logits: Matrix) -> Matrix:
    """[C, C]: stresses the directions between classes that compete, where errors show."""
    p = softmax(logits)
    values, directions = np.linalg.eigh(np.diag(p.mean(axis=0)) - p.T @ p / len(p))
    return np.asarray(directions * values.clip(min=0) ** 0.25)


def _rounded(columns: Matrix, covariance: Matrix) -> Matrix:
    """Round pixel by pixel, and carry each error to the correlated pixels still to come."""
    order = np.argsort(-covariance.diagonal())
    carry = np.linalg.cholesky(np.linalg.inv(covariance[np.ix_(order, order)])).T
    rows = columns[order] * SEVEN_BITS / np.maximum(abs(columns).max(axis=0), 1e-12)
    for at, row in enumerate(rows):
        whole = np.rint(row).clip(-SEVEN_BITS, SEVEN_BITS)
        rows[at + 1 :] -= np.outer(carry[at, at + 1 :] / carry[at, at], row - whole)
        rows[at] = whole
    return np.asarray(rows[np.argsort(order)])
