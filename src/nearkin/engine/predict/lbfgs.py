"""A fixed number of L-BFGS steps. SciPy's optimizers take longer to import than a small table takes to fit."""

from collections import deque
from collections.abc import Callable

import numpy as np

from nearkin._typing import Array

_HISTORY_LENGTH = 6
_MAX_HALVINGS = 12
_MIN_RELATIVE_DECREASE = 1e-4


def minimize_lbfgs(compute_loss: Callable[[Array], tuple[float, Array]], start: Array, max_steps: int) -> Array:
    """Return a minimizer of `compute_loss`, which gives a loss and its gradient, and whose Hessian is near 1."""
    point = start
    loss, gradient = compute_loss(point)
    history: deque[tuple[Array, Array, float]] = deque(maxlen=_HISTORY_LENGTH)
    for _ in range(max_steps):
        step = -_apply_inverse_hessian(history, gradient)
        for _ in range(_MAX_HALVINGS):
            new_loss, new_gradient = compute_loss(point + step)
            if new_loss < loss:
                break
            step /= 2
        else:
            break
        gradient_change = new_gradient - gradient
        if (curvature := float(np.vdot(step, gradient_change))) > 0:
            history.append((step, gradient_change, curvature))
        point = point + step
        if loss - new_loss < _MIN_RELATIVE_DECREASE * new_loss:
            break
        loss, gradient = new_loss, new_gradient
    return point


def _apply_inverse_hessian(history: deque[tuple[Array, Array, float]], gradient: Array) -> Array:
    """The two-loop recursion."""
    direction = gradient.copy()
    factors = []
    for step, gradient_change, curvature in reversed(history):
        factors.append(np.vdot(step, direction) / curvature)
        direction -= factors[-1] * gradient_change
    if history:
        _, gradient_change, curvature = history[-1]
        direction *= curvature / np.vdot(gradient_change, gradient_change)
    for (step, gradient_change, curvature), factor in zip(history, reversed(factors), strict=True):
        direction += (factor - np.vdot(gradient_change, direction) / curvature) * step
    return direction
