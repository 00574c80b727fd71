"""TRPO's natural-gradient step (Schulman et al., 2015, appendix C). The weights are one flat vector, [N]."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

Function = Callable[[tf.Tensor], tf.Tensor]
_CONVERGED = 1e-12  # Conjugate gradient stops once the squared residual has fallen to this fraction.


class Search(NamedTuple):
    iterations: int  # The number of conjugate-gradient iterations.
    damping: float  # This is added to the diagonal of the Fisher matrix.
    attempts: int  # The number of step sizes that the line search tries.
    shrink: float  # The factor from one step size to the next.


class Step(NamedTuple):
    weights: tf.Tensor
    kl: tf.Tensor
    fraction: tf.Tensor  # The fraction of the full step that was taken. It is 0 if the line search failed.


def conjugate_gradient(product: Function, b: tf.Tensor, iterations: int) -> tf.Tensor:
    """Solves A x = b approximately, for a positive definite matrix A.

    Args:
        product: Returns A v for a vector v, [N].
        b: The right-hand side, [N].
        iterations: The largest number of iterations.

    Returns:
        The solution x, [N].
    """

    def iterate(x: tf.Tensor, residual: tf.Tensor, direction: tf.Tensor, norm: tf.Tensor) -> tuple[tf.Tensor, ...]:
        image = product(direction)
        length = tf.math.divide_no_nan(norm, _dot(direction, image))
        residual -= length * image
        new_norm = _dot(residual, residual)
        return x + length * direction, residual, residual + new_norm / norm * direction, new_norm

    start = (tf.zeros_like(b), b, b, _dot(b, b))
    return tf.while_loop(
        lambda *state: state[-1] > _CONVERGED * start[-1], iterate, start, maximum_iterations=iterations
    )[0]


def gradient_of(function: Function, at: tf.Tensor) -> tf.Tensor:
    """Returns the gradient [N] of a scalar `function` at the point `at` [N]."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(at)
        value = function(at)
    return tape.gradient(value, at, unconnected_gradients=tf.UnconnectedGradients.ZERO)


def trust_region_step(
    loss: Function, local_kl: Function, kl: Function, weights: tf.Tensor, max_kl: tf.Tensor | float, search: Search
) -> Step:
    """Finds the longest natural-gradient step that lowers the loss and keeps the KL within its bound.

    Args:
        loss: Maps weights [N] to the scalar loss.
        local_kl: Maps weights to their KL from the policy at `weights`. Its Hessian there is the Fisher matrix.
        kl: Maps weights to the KL that is bounded, which may be measured from an earlier policy.
        weights: The current weights, [N].
        max_kl: The bound on `kl`, a scalar.
        search: The settings of conjugate gradient and of the line search.

    Returns:
        The new weights, their KL, and the fraction of the full step. If the line search finds no acceptable step, the
        weights are unchanged.
    """

    def fisher_product(vector: tf.Tensor) -> tf.Tensor:
        return gradient_of(lambda w: _dot(gradient_of(local_kl, w), vector), weights) + search.damping * vector

    gradient = gradient_of(loss, weights)
    direction = conjugate_gradient(fisher_product, -gradient, search.iterations)
    # Conjugate gradient leaves a residual that is orthogonal to its result, so x F x = -x g.
    full_step = direction * tf.sqrt(2 * max_kl / -_dot(direction, gradient))
    loss_before = loss(weights)

    def attempt(fraction: tf.Tensor, step: Step) -> tuple[tf.Tensor, Step]:
        candidate = weights + fraction * full_step
        distance = kl(candidate)
        good = (distance <= max_kl) & (loss(candidate) < loss_before)  # False for NaN.
        tried = Step(candidate, distance, fraction)
        step = tf.nest.map_structure(lambda new, old: tf.where(good, new, old), tried, step)
        return fraction * search.shrink, step

    start = (tf.ones(()), Step(weights, kl(weights), tf.zeros(())))
    return tf.while_loop(lambda _, step: step.fraction <= 0, attempt, start, maximum_iterations=search.attempts)[1]


def _dot(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(a * b)
