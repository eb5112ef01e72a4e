"""Solves p + displacement(p) = goal for points, in float64."""

from collections.abc import Callable

import numpy as np

from augd_protocol.errors import InvalidInput

from .box import Floats

Evaluate = Callable[[Floats], tuple[Floats, Floats]]

CHUNK = 240  # points at a time. With more, the products of a spline of the default grid wake OpenBLAS's threads
_RESIDUAL = 5e-4  # one more step follows, which squares the error
_MOST_ITERATIONS = 200


def solve(evaluate: Evaluate, goals: Floats) -> Floats:
    """Newton's method with backtracking. `evaluate` gives the displacement and its derivatives."""
    solved = goals.copy()
    active = np.flatnonzero(np.isfinite(goals).all(axis=1))
    trial = best = goals[active]
    step, least, fraction = np.zeros_like(best), np.full(len(active), np.inf), np.ones(len(active))
    for _ in range(_MOST_ITERATIONS):
        if not len(active):
            return solved
        moved, slopes = evaluate(trial)
        residual = trial + moved - goals[active]
        error = np.sqrt(np.einsum("nc,nc->n", residual, residual))
        # On a kink, such as a grid's edge, the slope may be the wrong side's: a fresh step gets past it.
        better = (error < least) | (fraction < 1e-3)
        best = np.where(better[:, None], trial, best)
        step = np.where(better[:, None], _solve_linear(slopes + np.eye(3), residual), step)
        least, fraction = np.where(better, error, least), np.where(better, 1, fraction / 2)
        trial = best - fraction[:, None] * step
        done = better & (error < _RESIDUAL)
        solved[active[done]] = trial[done]
        active, trial, best, step, least, fraction = (a[~done] for a in (active, trial, best, step, least, fraction))
    raise InvalidInput(
        f"nothing maps to the point {goals[active[0]].round(2).tolist()}, because the displacement field folds or "
        "tears there: use a smaller or smoother field"
    )


def _solve_linear(matrices: Floats, right: Floats) -> Floats:
    """Cramer's rule, which is several times faster than LAPACK on a stack of 3 x 3 systems."""
    (a, b, c), (d, e, f), (g, h, i) = matrices.transpose(1, 2, 0)
    adjugate = np.array(
        [
            [e * i - f * h, c * h - b * i, b * f - c * e],
            [f * g - d * i, a * i - c * g, c * d - a * f],
            [d * h - e * g, b * g - a * h, a * e - b * d],
        ]
    )
    determinant = a * adjugate[0, 0] + b * adjugate[1, 0] + c * adjugate[2, 0]
    singular = np.abs(determinant) < 1e-12
    solution = np.einsum("rcn,nc->nr", adjugate, right) / np.where(singular, 1, determinant)[:, None]
    return np.where(singular[:, None], right, solution)
