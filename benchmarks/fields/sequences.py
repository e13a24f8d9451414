"""Algorithms that visit one element at a time."""

import numpy as np

from .registry import program


@program(lambda rng, n: tuple(rng.integers(0, 4, (2, n), dtype=np.uint8)), 2, 500)
def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int32)
    table[:, 0] = np.arange(len(a) + 1)
    table[0] = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


@program(lambda rng, n: (rng.integers(0, 256, n, dtype=np.uint8),), 1, 50_000)
def crc32(data, polynomial=0xEDB88320):
    crc = np.uint32(0xFFFFFFFF)
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ polynomial if crc & 1 else crc >> 1
    return ~crc


@program(lambda rng, n: (rng.random((n, n)), rng.random((n, n))), 3, 150)
def gauss_seidel(u, source, sweeps=10):
    h = 1 / (len(u) - 1)
    for _ in range(sweeps):
        change = 0.0
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                new = 0.25 * (around - h**2 * source[i, j])
                change = max(change, abs(new - u[i, j]))
                u[i, j] = new
        if change < 1e-6:
            break
    return change


def escape_time(c, limit):
    z = 0j
    for n in range(limit):
        if abs(z) > 2:
            return n
        z = z * z + c
    return limit


@program(lambda rng, n: (np.linspace(-2, 1, n), np.linspace(-1, 1, n) + rng.random() / 9), 3, 200)
def mandelbrot(xs, ys, limit=100):
    image = np.empty((len(ys), len(xs)), dtype=np.uint8)
    for row, y in enumerate(ys):
        for column, x in enumerate(xs):
            image[row, column] = escape_time(complex(x, y), limit)
    return image


@program(lambda rng, n: (rng.standard_normal(n, dtype=np.float32),), 5, 200_000)
def biquad(signal, b=(0.2, 0.4, 0.2), a=(-0.37, 0.2)):
    out = np.empty_like(signal)
    z1 = z2 = 0.0
    for n, x in enumerate(signal):
        y = b[0] * x + z1
        z1 = b[1] * x - a[0] * y + z2
        z2 = b[2] * x - a[1] * y
        out[n] = y
    return out


def hidden_markov(rng, n):
    states = min(n, 8)
    moves, emissions = (rng.dirichlet(np.ones(k), states) for k in (states, 5))
    return np.log(moves), np.log(emissions), rng.integers(0, 5, n)


@program(hidden_markov, 2, 5000)
def viterbi(moves, emissions, seen):
    states = len(moves)
    score = np.zeros((len(seen), states))
    came_from = np.zeros((len(seen), states), dtype=int)
    score[0] = emissions[:, seen[0]]
    for t in range(1, len(seen)):
        for s in range(states):
            best = -np.inf
            for r in range(states):
                candidate = score[t - 1, r] + moves[r, s]
                if candidate > best:
                    best, came_from[t, s] = candidate, r
            score[t, s] = best + emissions[s, seen[t]]
    path = np.empty(len(seen), dtype=int)
    path[-1] = score[-1].argmax()
    for t in range(len(seen) - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return path


def sparse_graph(rng, n):
    starts = np.concatenate([[0], np.cumsum(rng.integers(1, min(n + 1, 9), n))]).astype(np.int32)
    return starts, rng.integers(0, n, starts[-1], dtype=np.int32)


@program(sparse_graph, 2, 100_000)
def breadth_first(starts, neighbours, source=0):
    distance = np.full(len(starts) - 1, -1)
    queue = np.empty(len(distance), dtype=np.int32)
    distance[source], queue[0] = 0, source
    head, tail = 0, 1
    while head < tail:
        node = queue[head]
        head += 1
        for edge in range(starts[node], starts[node + 1]):
            other = neighbours[edge]
            if distance[other] < 0:
                distance[other] = distance[node] + 1
                queue[tail] = other
                tail += 1
    return distance
