"""TRPO's step (Schulman et al., 2015, appendix C), on weights as one flat vector [N]."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

Function = Callable[[tf.Tensor], tf.Tensor]
_CONVERGED = 1e-12  # The squared residual, relative to its start.


class Search(NamedTuple):
    iterations: int  # Of conjugate gradient.
    damping: float  # On the Fisher matrix's diagonal.
    attempts: int  # Of the line search.
    shrink: float  # From one attempt to the next.


class Step(NamedTuple):
    weights: tf.Tensor
    kl: tf.Tensor
    fraction: tf.Tensor  # Of the full step; 0 if the search failed.


def conjugate_gradient(product: Function, b: tf.Tensor, iterations: int) -> tf.Tensor:
    """Solves A x = b, given `product`(v) = A v for a positive definite A."""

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
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(at)
        value = function(at)
    return tape.gradient(value, at, unconnected_gradients=tf.UnconnectedGradients.ZERO)


def trust_region_step(
    loss: Function, local_kl: Function, kl: Function, weights: tf.Tensor, max_kl: tf.Tensor | float, search: Search
) -> Step:
    """The longest natural-gradient step that lowers `loss` and keeps `kl` in bounds; else no step at all.

    `local_kl` is measured from `weights`, so its Hessian there is the Fisher matrix. `kl` may be measured from
    an earlier policy.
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
        step = tf.nest.map_structure(
            lambda new, old: tf.where(good, new, old), Step(candidate, distance, fraction), step
        )
        return fraction * search.shrink, step

    start = (tf.ones(()), Step(weights, kl(weights), tf.zeros(())))
    return tf.while_loop(lambda _, step: step.fraction <= 0, attempt, start, maximum_iterations=search.attempts)[1]


def _dot(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(a * b)
