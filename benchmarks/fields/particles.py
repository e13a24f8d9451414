"""Particles, spins and agents."""

import numpy as np
from numpy.linalg import norm

from .registry import program


def cloud(rng, n):
    return 10 * rng.random((n, 3)), rng.standard_normal((n, 3))


def gravity(x):
    apart = x[np.newaxis] - x[:, np.newaxis]
    r2 = np.sum(apart**2, axis=2) + 0.01
    np.fill_diagonal(r2, np.inf)
    return np.sum(apart * r2[..., None] ** -1.5, axis=1)


@program(cloud, 12, 500)
def leapfrog(x, v, dt=0.01):
    v += 0.5 * dt * gravity(x)
    x += dt * v
    v += 0.5 * dt * gravity(x)
    return 0.5 * np.sum(v * v)


@program(cloud, 20, 750)
def lennard_jones(x, v, box=10.0, cutoff=4.0):
    i, j = np.triu_indices(len(x), 1)
    d = x[i] - x[j]
    d -= box * np.round(d / box)
    r2 = (d * d).sum(1)
    near = r2 < cutoff**2
    s6 = 1 / r2[near] ** 3
    pair = (24 * (2 * s6**2 - s6) / r2[near])[:, None] * d[near]
    force = np.zeros_like(x)
    np.add.at(force, i[near], pair)
    np.subtract.at(force, j[near], pair)
    v += 1e-3 * force
    return force, 4 * (s6**2 - s6).sum()


@program(lambda rng, n: (64 * rng.random(n), rng.standard_normal(n)), 200, 600_000)
def particle_in_cell(x, v, cells=64, dt=0.1):
    left = np.floor(x).astype(int)
    right, share = (left + 1) % cells, x - left
    density = np.bincount(left, 1 - share, cells) + np.bincount(right, share, cells)
    field = np.cumsum(density / density.mean() - 1)
    field -= field.mean()
    v -= dt * (field[left] * (1 - share) + field[right] * share)
    x += dt * v
    x %= cells
    return field


@program(cloud, 30, 400_000)
def bouncing(x, v, dt=0.3):
    for _ in range(2):
        v[:, 2] -= 9.81 * dt
        x += v * dt
        below, above = x < 0, x > 10
        x[below] *= -1
        x[above] = 20 - x[above]
        v[below | above] *= -0.9
    return np.count_nonzero(x[:, 2] < 1)


@program(cloud, 16, 700)
def flocking(x, v, radius=4.0):
    distance = norm(x[:, None] - x, axis=-1)
    neighbours = (distance < radius) & ~np.eye(len(x), dtype=bool)
    count = neighbours.sum(1, keepdims=True).clip(min=1)
    v += 0.1 * (neighbours @ v / count - v) + 0.01 * (neighbours @ x / count - x)
    speed = norm(v, axis=1)
    fast = speed > 1.5
    v[fast] *= 1.5 / speed[fast, None]
    return x + v


@program(lambda rng, n: (rng.choice(np.int8([-1, 1]), (n, n)), rng), 10, 800)
def ising(spins, rng, beta=0.44):
    parity = np.add.outer(np.arange(len(spins)), np.arange(len(spins))) % 2
    for colour in range(2):
        field = sum(np.roll(spins, shift, axis) for shift in (1, -1) for axis in (0, 1))
        accept = rng.random(spins.shape) < np.exp(-2 * beta * spins * field)
        spins[accept & (parity == colour)] *= -1
    return float(spins.mean())


def lorenz(state):
    x, y, z = state.T
    return np.column_stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


@program(lambda rng, n: (rng.standard_normal((n, 3)),), 10, 200_000)
def lorenz_ensemble(state, h=0.01):
    k1 = lorenz(state)
    k2 = lorenz(state + h / 2 * k1)
    k3 = lorenz(state + h / 2 * k2)
    k4 = lorenz(state + h * k3)
    return state + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
