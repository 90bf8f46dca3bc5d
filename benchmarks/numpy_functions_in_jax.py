"""The NumPy functions in JAX. Those that write in place, or use what JAX lacks, are rewritten."""

import types

import jax
import jax.numpy as jnp
from jax.scipy.special import erf


def in_jax(function):
    """Any other runs as it is written, with `jax.numpy` for `np`."""
    names = function.__globals__ | {"np": jnp, "erf": erf}
    own = types.FunctionType(function.__code__, names, argdefs=function.__defaults__)
    return jax.jit(globals().get(function.__name__, own))


def kmeans_step(points, centres):
    labels = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
    sums = jnp.zeros_like(centres).at[labels].add(points)
    counts = jnp.bincount(labels, length=len(centres))
    return sums / jnp.maximum(counts, 1)[:, None], labels


def heat_step(u, alpha=0.2):
    around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    return u.at[1:-1, 1:-1].add(alpha * (around - 4 * u[1:-1, 1:-1]))


def top_p_sample(logits, uniform, p=0.9):
    probabilities = jax.nn.softmax(logits)
    order = jnp.argsort(-probabilities, axis=-1)
    ranked = jnp.take_along_axis(probabilities, order, axis=-1)
    cdf = jnp.cumsum(jnp.where(jnp.cumsum(ranked, axis=-1) - ranked > p, 0, ranked), axis=-1)
    choice = (cdf < uniform * cdf[:, -1:]).sum(axis=-1, keepdims=True)
    return jnp.take_along_axis(order, choice, axis=-1)[:, 0]


def maximum_drawdown(returns):
    wealth = jnp.cumprod(1 + returns, axis=1)
    return (1 - wealth / jax.lax.cummax(wealth, axis=1)).max(axis=1)


def standardize_with_gaps(table):
    z = (table - jnp.nanmean(table, axis=0)) / jnp.nanstd(table, axis=0)
    return jnp.where(jnp.isnan(z), 0, z)


def cloud_in_cell(x, charge, cells=512):
    left = jnp.floor(x * cells).astype(int)
    share = x * cells - left
    density = jnp.zeros(cells).at[left].add(charge * (1 - share))
    return density.at[(left + 1) % cells].add(charge * share)


def nearest_neighbours(queries, points, targets, k=5):
    squares = (queries**2).sum(axis=1)[:, None] - 2 * queries @ points.T + (points**2).sum(axis=1)
    return targets[jax.lax.top_k(-squares, k)[1]].mean(axis=1)


def lennard_jones_energy(position, box=12.0, cutoff=2.5):
    offset = position[:, None] - position[None]
    offset -= box * jnp.round(offset / box)
    r = jnp.where(jnp.eye(len(position), dtype=bool), jnp.inf, jnp.linalg.norm(offset, axis=-1))
    return 0.5 * jnp.sum(4 * (r**-12 - r**-6), where=r < cutoff)


def sobel_edges(image):
    kernel = [[1, 0, -1], [2, 0, -2], [1, 0, -1]]
    rows, columns = (size - 2 for size in image.shape)
    taps = [(i, j, image[i : i + rows, j : j + columns]) for i in range(3) for j in range(3)]
    across = sum(kernel[i][j] * tap for i, j, tap in taps)
    down = sum(kernel[j][i] * tap for i, j, tap in taps)
    return jnp.hypot(across, down)
