"""Making forecasts add up, in time and memory that grow only with series × levels.

With A the sums of leaves and C = [I, −A], coherent forecasts satisfy C·y = 0. The least change
to the base forecasts under an error covariance W is −W·Cᵀ·μ, where (C·W·Cᵀ)·μ = C·ŷ
(Wickramasuriya, Athanasopoulos and Hyndman, 2019). W stays a diagonal plus a low-rank part, and
μ, one unknown an aggregate, comes from conjugate gradients.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from millpond.forecasting.arrays import Flags, Floats

METHODS = ("mint-robust", "mint", "wls", "ols", "bottom-up", "top-down", "none")
# Correlations and variances of one-step errors hold only loosely further ahead. So mint-robust
# shrinks correlations by at least this much, and draws variances together by this power.
_LEAST_SHRINKAGE, _VARIANCE_POWER = 0.7, 0.9
_TOLERANCE = 1e-11
_MAX_ITERATIONS = 5_000
# Up to this many levels, A·W·Aᵀ has fewer entries than its factors, and is worth forming.
_FEW_LEVELS = 8
_TINY = 500  # With so few cells, making a sparse matrix takes longer than multiplying a full one.
_ROWS, _STRIP = 1 << 12, 16  # Rows, or columns, of errors that are in double precision at once.


@dataclass(frozen=True)
class Covariance:
    """W = diag(diagonal) + F·Fᵀ, where F = scale[:, None] · errors."""

    diagonal: Floats
    errors: Floats
    scale: Floats

    def factor(self, rows: slice, periods: slice = slice(None)) -> Floats:
        return np.asarray(self.scale[rows, None] * self.errors[rows, periods])


def reconcile(
    method: str, sums: sparse.csr_array, base: Floats, spread: Floats, errors: Floats
) -> Floats:
    """Return the leaves' reconciled forecasts. Rows are the aggregates, then the leaves.

    `errors` are one step ahead, NaN where there are none. A leaf of no `spread` is never moved.
    """
    leaves = base[sums.shape[0] :]
    if method == "bottom-up":
        return leaves.copy()
    if method == "top-down":
        sizes = np.abs(leaves)
        return np.asarray(
            leaves + sizes / sizes.sum(axis=0).clip(1e-300) * (base[0] - leaves.sum(0))
        )
    if method == "ols":
        certain = ~spread.any(axis=1)
        certain[: sums.shape[0]] = False
        covariance = Covariance(1.0 - certain, errors[:, :0], np.zeros(len(base)))
    else:
        covariance = shrunk_covariance(errors, spread[:, 0] ** 2, method)
    return project(sums, base, covariance)


def shrunk_covariance(errors: Floats, assumed: Floats, method: str) -> Covariance:
    """Shrink the errors' correlations towards none, by Schäfer and Strimmer's intensity.

    Its sums over all pairs of series come from the Gram matrix of periods. `errors` is centred in
    place. A series with under four errors, or none but zeros, takes its `assumed` variance.
    """
    periods = errors.shape[1]
    variance, scale = np.zeros((2, len(errors)))
    gram, squares, fourths, count = np.zeros((periods, periods)), np.zeros(periods), 0.0, 0
    for rows in _chunks(0, len(errors)):
        part = errors[rows].astype(np.float64)
        unknown = np.isnan(part)
        seen = periods - np.count_nonzero(unknown, axis=1)
        part[unknown] = 0
        part -= (part.sum(axis=1) / seen.clip(1))[:, None]
        part[unknown], part[seen <= 3] = 0, 0
        errors[rows] = part
        energy = np.einsum("nt,nt->n", part, part)
        variance[rows] = np.where(energy > 0, energy / (seen - 1).clip(1), assumed[rows])
        inverse = 1 / np.where(energy > 0, energy, np.inf)
        scale[rows] = np.sqrt(variance[rows] * inverse)
        part *= np.sqrt(periods * inverse)[:, None]
        gram += part.T @ part
        part *= part
        squares += part.sum(axis=0)
        fourths, count = fourths + np.vdot(part, part), count + int(np.count_nonzero(energy))
    products = (gram**2).sum() - count * periods**2
    if method == "wls" or products <= 0:
        return Covariance(variance, errors[:, :0], scale)
    noise = periods * ((squares**2).sum() - fourths) - products
    intensity = np.clip(noise / (periods - 1) / products, 1e-4, 1)
    if method == "mint-robust":
        intensity = max(intensity, _LEAST_SHRINKAGE)
        scale *= variance.clip(1e-300) ** ((_VARIANCE_POWER - 1) / 2)
        variance **= _VARIANCE_POWER
    diagonal = variance * np.where(scale > 0, intensity, 1)
    return Covariance(diagonal, errors, scale * np.sqrt(1 - intensity))


def project(sums: sparse.csr_array, base: Floats, covariance: Covariance) -> Floats:
    """Return the leaves of the coherent forecasts that are nearest to `base`."""
    count, width = sums.shape
    few_levels = sums.nnz <= _FEW_LEVELS * width
    if count * width <= _TINY:
        sums = sums.toarray()
    across = sums.T
    leaf_variance = covariance.diagonal[count:, None]
    below = sums @ leaf_variance
    # The floor keeps two certain aggregates from contradicting each other.
    own = np.maximum(covariance.diagonal[:count, None], 1e-9 * below)
    movable = below > 0
    factor = covariance.factor(slice(count))
    for first in range(0, factor.shape[1], _STRIP):
        strip = slice(first, first + _STRIP)
        factor[:, strip] -= sums @ covariance.factor(slice(count, None), strip)
    factor *= movable
    inverse = movable / np.where(movable, own + below, 1)
    core = np.linalg.inv(np.eye(factor.shape[1]) + factor.T @ (inverse * factor))

    coupling = (sums * leaf_variance.T) @ across if few_levels else None

    def multiply(x: Floats) -> Floats:
        coupled = sums @ (leaf_variance * (across @ x)) if coupling is None else coupling @ x
        return np.asarray(own * x + coupled + factor @ (factor.T @ x))

    def precondition(x: Floats) -> Floats:
        """Woodbury's inverse of the diagonal plus the low-rank part."""
        return np.asarray(inverse * (x - factor @ (core @ (factor.T @ (inverse * x)))))

    gaps = (base[:count] - sums @ base[count:]) * movable
    multipliers = _conjugate_gradients(multiply, precondition, gaps)
    leaves: Floats = base[count:] + leaf_variance * (across @ multipliers)
    shared = factor.T @ multipliers
    for rows in _chunks(count, len(base)):
        leaves[rows.start - count : rows.stop - count] -= covariance.factor(rows) @ shared
    return leaves


def _chunks(first: int, stop: int) -> list[slice]:
    return [slice(start, min(start + _ROWS, stop)) for start in range(first, stop, _ROWS)]


def _conjugate_gradients(
    multiply: Callable[[Floats], Floats], precondition: Callable[[Floats], Floats], target: Floats
) -> Floats:
    """Solve for each column of `target` at once."""
    solution, residual = np.zeros_like(target), target.copy()
    direction = precondition(residual)
    size = np.einsum("nh,nh->h", residual, direction)
    enough = size * _TOLERANCE**2
    for _ in range(_MAX_ITERATIONS):
        open_columns: Flags = size > enough
        if not open_columns.any():
            return solution
        image = multiply(direction)
        curvature = np.einsum("nh,nh->h", direction, image)
        step = np.divide(size, curvature, out=np.zeros_like(size), where=open_columns)
        solution += step * direction
        residual -= step * image
        steepest = precondition(residual)
        before, size = size, np.einsum("nh,nh->h", residual, steepest)
        direction *= np.divide(size, before, out=np.zeros_like(size), where=open_columns)
        direction += steepest
    raise ArithmeticError(f"Reconciliation did not converge in {_MAX_ITERATIONS} iterations.")
