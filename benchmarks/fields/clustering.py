"""Clustering and neighbours."""

import numpy as np

from .registry import program


def blobs(rng, n):
    return (rng.standard_normal((n, 4)) + 3 * np.eye(4)[np.arange(n) % 3],)


def squared_distances(a, b):
    return ((a[:, None, :] - b[None, :, :]) ** 2).sum(axis=2)


@program(blobs, 30, 40_000)
def k_means(x, k=3):
    centres = x[:k].copy()
    for _ in range(3):
        labels = squared_distances(x, centres).argmin(axis=1)
        moved = np.array([x[labels == j].mean(axis=0) for j in range(k)])
        if np.array_equal(moved, centres):
            break
        centres = moved
    return centres, labels


@program(blobs, 30, 40_000)
def gaussian_mixture(x, k=3):
    means, variances, weights = x[:k], np.ones((k, x.shape[1])), np.ones(k) / k
    for _ in range(2):
        logp = -0.5 * ((x[:, None] - means) ** 2 / variances + np.log(variances)).sum(-1)
        logp += np.log(weights)
        total = np.logaddexp.reduce(logp, axis=1, keepdims=True)
        share = np.exp(logp - total)
        mass = share.sum(0)[:, None]
        means = share.T @ x / mass
        variances = share.T @ x**2 / mass - means**2 + 1e-6
        weights = mass.ravel() / len(x)
    return means, variances, total.sum()


@program(blobs, 30, 850)
def nearest_neighbours(x, k=5):
    labels = np.arange(len(x)) % 3
    distance = squared_distances(x, x)
    distance[np.arange(len(x)), np.arange(len(x))] = np.inf
    nearest = np.argpartition(distance, k, axis=1)[:, :k]
    votes = (labels[nearest][..., None] == np.arange(3)).sum(1)
    return votes.argmax(1), np.mean(votes.argmax(1) == labels)


@program(blobs, 20, 250_000)
def principal_components(x):
    centred = x - x.mean(0)
    _, s, vt = np.linalg.svd(centred, full_matrices=False)
    vt *= np.sign(vt[range(len(vt)), abs(vt).argmax(1)])[:, None]
    return centred @ vt[:2].T, s**2 / np.sum(s**2)


@program(blobs, 5, 700)
def spanning_tree(x):
    distance = np.sqrt(squared_distances(x, x))
    joined, best, lengths = np.zeros(len(x), bool), distance[0].copy(), []
    joined[0] = True
    while not joined.all():
        j = np.where(joined, np.inf, best).argmin()
        lengths.append(best[j])
        joined[j] = True
        best = np.minimum(best, distance[j])
    return np.sort(lengths)


@program(lambda rng, n: (rng.random((n, n)), rng.random((n, 4)), rng.random((4, n))), 10, 1100)
def nonnegative_factors(v, w, h):
    for _ in range(3):
        h *= w.T @ v / (w.T @ w @ h + 1e-9)
        w *= v @ h.T / (w @ (h @ h.T) + 1e-9)
    return np.linalg.norm(v - w @ h, "fro")
