"""Twenty NumPy functions as a scientist would write them, each with a maker of its arguments.

A maker takes a random generator and a function that scales a size down for the tests.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import erf

FUNCTIONS = {}


def takes(arguments):
    def register(function):
        FUNCTIONS[function.__name__] = function, arguments
        return function

    return register


def singles(draw, *shape):
    return draw.standard_normal(shape, np.float32)


@takes(lambda draw, n: (draw.normal(size=(n(1000), 16)), draw.normal(size=(n(800), 16))))
def pairwise_distances(x, y):
    return np.sqrt(((x[:, None, :] - y[None, :, :]) ** 2).sum(axis=-1))


@takes(lambda draw, n: (draw.normal(size=(n(50_000), 8)), draw.normal(size=(16, 8))))
def kmeans_step(points, centres):
    distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
    labels = distances.argmin(axis=1)
    sums = np.zeros_like(centres)
    np.add.at(sums, labels, points)
    counts = np.bincount(labels, minlength=len(centres))
    return sums / np.maximum(counts, 1)[:, None], labels


@takes(lambda draw, n: (*draw.normal(size=(2, n(1024), 3)), draw.uniform(1, 2, n(1024))))
def nbody_step(position, velocity, mass, dt=0.01, softening=0.1):
    offset = position[None, :, :] - position[:, None, :]
    inverse_cube = (np.sum(offset**2, axis=-1) + softening**2) ** -1.5
    acceleration = np.einsum("ijk,ij,j->ik", offset, inverse_cube, mass)
    velocity = velocity + dt * acceleration
    return position + dt * velocity, velocity


@takes(lambda draw, n: (draw.uniform(size=(n(1024), n(1024))),))
def heat_step(u, alpha=0.2):
    new = u.copy()
    new[1:-1, 1:-1] += alpha * (
        u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
    )
    return new


@takes(lambda draw, n: (*draw.uniform(50, 150, (2, n(500_000))), draw.uniform(0.1, 2, n(500_000))))
def black_scholes(spot, strike, years, rate=0.03, volatility=0.25):
    d1 = (np.log(spot / strike) + (rate + volatility**2 / 2) * years) / (
        volatility * np.sqrt(years)
    )
    d2 = d1 - volatility * np.sqrt(years)
    cdf1, cdf2 = (0.5 * (1 + erf(d / np.sqrt(2))) for d in (d1, d2))
    discounted = strike * np.exp(-rate * years)
    call = spot * cdf1 - discounted * cdf2
    return call, call - spot + discounted


@takes(
    lambda draw, n: (
        draw.normal(size=(n(20_000), 12)),
        draw.normal(size=(10, 12)),
        draw.uniform(0.5, 2, (10, 12)),
        draw.dirichlet(np.ones(10)),
    )
)
def mixture_e_step(x, means, variances, weights):
    squares = ((x[:, None, :] - means) ** 2 / variances).sum(axis=-1)
    log_joint = np.log(weights) - 0.5 * (squares + np.log(2 * np.pi * variances).sum(axis=-1))
    top = log_joint.max(axis=1, keepdims=True)
    log_evidence = top + np.log(np.exp(log_joint - top).sum(axis=1, keepdims=True))
    return np.exp(log_joint - log_evidence), log_evidence.mean()


@takes(lambda draw, n: (draw.normal(size=n(2_000_000)),))
def moving_average(x, window=20):
    totals = np.cumsum(np.concatenate([np.zeros(1), x]))
    return (totals[window:] - totals[:-window]) / window


@takes(lambda draw, n: (singles(draw, n(1024), n(4096)), draw.integers(0, n(4096), n(1024))))
def cross_entropy(logits, labels):
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_probabilities = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return -log_probabilities[np.arange(len(labels)), labels].mean()


@takes(lambda draw, n: (3 * singles(draw, 16, n(32_000)), draw.random((16, 1), np.float32)))
def top_p_sample(logits, uniform, p=0.9):
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    probabilities = weights / weights.sum(axis=-1, keepdims=True)
    order = np.argsort(-probabilities, axis=-1)
    ranked = np.take_along_axis(probabilities, order, axis=-1)
    ranked[np.cumsum(ranked, axis=-1) - ranked > p] = 0
    cdf = np.cumsum(ranked, axis=-1)
    choice = (cdf < uniform * cdf[:, -1:]).sum(axis=-1, keepdims=True)
    return np.take_along_axis(order, choice, axis=-1)[:, 0]


@takes(lambda draw, n: (singles(draw, n(4096), n(1024)), *singles(draw, 2, n(1024))))
def norm_into_matvec(x, gain, w):
    normed = x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + 1e-6) * gain
    return normed @ w


@takes(
    lambda draw, n: (
        *draw.uniform(-80, 80, (2, n(250_000))),
        *draw.uniform(-80, 80, (2, n(250_000))),
    )
)
def haversine(lat1, lon1, lat2, lon2, radius=6371.0):
    lat1, lon1, lat2, lon2 = map(np.radians, (lat1, lon1, lat2, lon2))
    a = (
        np.sin((lat2 - lat1) / 2) ** 2
        + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    )
    return 2 * radius * np.arcsin(np.sqrt(a))


@takes(lambda draw, n: (draw.integers(0, 2, (n(2048), n(2048)), np.uint8),))
def life_step(board):
    shifts = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
    neighbours = sum(np.roll(board, shift, axis=(0, 1)) for shift in shifts)
    return ((neighbours == 3) | ((board == 1) & (neighbours == 2))).astype(board.dtype)


@takes(lambda draw, n: (draw.normal(size=n(4000)), np.linspace(-4, 4, n(512))))
def kernel_density(samples, grid):
    bandwidth = 1.06 * samples.std() * len(samples) ** -0.2
    z = (grid[:, None] - samples) / bandwidth
    return np.exp(-0.5 * z**2).mean(axis=1) / (bandwidth * np.sqrt(2 * np.pi))


@takes(lambda draw, n: (draw.normal(0, 0.01, (n(2000), n(750))),))
def maximum_drawdown(returns):
    wealth = np.cumprod(1 + returns, axis=1)
    return (1 - wealth / np.maximum.accumulate(wealth, axis=1)).max(axis=1)


def with_gaps(draw, *shape):
    return np.where(draw.random(shape) < 0.05, np.nan, draw.normal(size=shape))


@takes(lambda draw, n: (with_gaps(draw, n(20_000), 64),))
def standardize_with_gaps(table):
    z = (table - np.nanmean(table, axis=0)) / np.nanstd(table, axis=0)
    z[np.isnan(z)] = 0
    return z


@takes(lambda draw, n: (draw.uniform(size=n(1_000_000)), draw.uniform(1, 2, n(1_000_000))))
def cloud_in_cell(x, charge, cells=512):
    left = np.floor(x * cells).astype(int)
    share = x * cells - left
    density = np.zeros(cells)
    np.add.at(density, left, charge * (1 - share))
    np.add.at(density, (left + 1) % cells, charge * share)
    return density


@takes(
    lambda draw, n: (
        draw.normal(size=(n(256), 32)),
        draw.normal(size=(n(4000), 32)),
        draw.normal(size=n(4000)),
    )
)
def nearest_neighbours(queries, points, targets, k=5):
    squares = (queries**2).sum(axis=1)[:, None] - 2 * queries @ points.T + (points**2).sum(axis=1)
    return targets[np.argsort(squares, axis=1)[:, :k]].mean(axis=1)


@takes(lambda draw, n: (draw.uniform(0, 12, (n(1000), 3)),))
def lennard_jones_energy(position, box=12.0, cutoff=2.5):
    offset = position[:, None] - position[None]
    offset -= box * np.round(offset / box)
    r = np.linalg.norm(offset, axis=-1)
    np.fill_diagonal(r, np.inf)
    return 0.5 * np.sum(4 * (r**-12 - r**-6), where=r < cutoff)


@takes(lambda draw, n: (draw.random((n(1024), n(1024)), np.float32),))
def sobel_edges(image):
    kernel = np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]], np.float32)
    windows = sliding_window_view(image, (3, 3))
    across = np.einsum("ijkl,kl->ij", windows, kernel)
    down = np.einsum("ijkl,kl->ij", windows, kernel.T)
    return np.hypot(across, down)


@takes(
    lambda draw, n: (
        draw.normal(size=(n(50_000), 40)),
        draw.choice([-1.0, 1.0], n(50_000)),
        draw.normal(size=40),
    )
)
def logistic_gradient(x, y, w):
    margin = y * (x @ w)
    loss = np.logaddexp(0, -margin).mean()
    return loss, x.T @ (-y / (1 + np.exp(margin))) / len(y)
