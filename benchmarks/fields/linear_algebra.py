"""Dense linear algebra, with the loops of the textbooks."""

import numpy as np
from numpy import dot, outer, sqrt
from numpy.linalg import norm

from .registry import program


def square(rng, n):
    return (rng.standard_normal((n, n)),)


def positive_system(rng, n):
    a = rng.standard_normal((n, n))
    return a @ a.T / n + np.eye(n), rng.standard_normal(n)


@program(square, 4, 300)
def pivoted_lu(a):
    n = len(a)
    order = np.arange(n)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        if p != k:
            a[[k, p]] = a[[p, k]]
            order[k], order[p] = order[p], order[k]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= outer(a[k + 1 :, k], a[k, k + 1 :])
    return np.tril(a, -1) + np.eye(n), np.triu(a), order


@program(positive_system, 4, 700)
def cholesky_solve(a, b):
    low, y = np.zeros_like(a), np.zeros(len(b))
    for j in range(len(a)):
        low[j, j] = sqrt(a[j, j] - dot(low[j, :j], low[j, :j]))
        low[j + 1 :, j] = (a[j + 1 :, j] - low[j + 1 :, :j] @ low[j, :j]) / low[j, j]
        y[j] = (b[j] - low[j, :j] @ y[:j]) / low[j, j]
    return np.linalg.solve(low.T, y)


@program(lambda rng, n: (rng.standard_normal((n, 4)),), 9, 250_000)
def householder(a):
    r = a.copy()
    for k in range(a.shape[1]):
        v = r[k:, k].copy()
        v[0] += np.copysign(norm(v), v[0])
        v /= norm(v)
        r[k:, k:] -= 2 * outer(v, v @ r[k:, k:])
    return np.triu(r[: a.shape[1]])


@program(positive_system, 6, 1600)
def conjugate_gradient(a, b, tolerance=1e-8):
    x = np.zeros_like(b)
    r = b - a @ x
    p, rr = r.copy(), r @ r
    while sqrt(rr) > tolerance:
        ap = a @ p
        alpha = rr / (p @ ap)
        x += alpha * p
        r -= alpha * ap
        rr, previous = r @ r, rr
        p = r + rr / previous * p
    return x


@program(lambda rng, n: tuple(rng.random((6, n)) + s for s in (0, 3, 0, 0)), 5, 400_000)
def tridiagonal_batch(lower, diagonal, upper, rhs):
    for i in range(1, len(rhs)):
        w = lower[i] / diagonal[i - 1]
        diagonal[i] -= w * upper[i - 1]
        rhs[i] -= w * rhs[i - 1]
    x = np.empty_like(rhs)
    x[-1] = rhs[-1] / diagonal[-1]
    for i in reversed(range(len(rhs) - 1)):
        x[i] = (rhs[i] - upper[i] * x[i + 1]) / diagonal[i]
    return x


@program(lambda rng, n: (rng.integers(1, 100, (n, n)),), 5, 270)
def floyd_warshall(distance):
    distance[np.diag_indices_from(distance)] = 0
    for k in range(len(distance)):
        np.minimum(distance, distance[:, k, None] + distance[k], out=distance)
    return distance.max()


@program(lambda rng, n: (rng.random((n, n)) < 0.3,), 12, 1600)
def pagerank(links, damping=0.85):
    degree = links.sum(axis=0)
    walk = np.where(degree > 0, links / np.maximum(degree, 1), 1 / len(links))
    rank = np.full(len(links), 1 / len(links))
    for _ in range(10):
        rank = damping * walk.dot(rank) + (1 - damping) / len(links)
    return rank, np.argsort(-rank)[:5]
