"""Layers of neural networks, and their training."""

import numpy as np

from .registry import program


def normal(rng, *shapes):
    return tuple(0.3 * rng.standard_normal(shape, np.float32) for shape in shapes)


def softmax(x):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


class Dense:
    def __init__(self, rng, inputs, outputs):
        self.w, self.b = normal(rng, (inputs, outputs), outputs)

    def __call__(self, x):
        self.x = x
        return x @ self.w + self.b

    def backward(self, gradient, rate):
        earlier = gradient @ self.w.T
        self.w -= rate * self.x.T @ gradient
        self.b -= rate * gradient.sum(0)
        return earlier


def classifier(rng, n):
    return Dense(rng, 32, 64), Dense(rng, 64, 10), *normal(rng, (n, 32)), rng.integers(0, 10, n)


@program(classifier, 8, 25_000)
def training_step(first, second, x, labels):
    hidden = np.maximum(first(x), 0)
    p = softmax(second(hidden))
    loss = -np.log(p[np.arange(len(x)), labels]).mean()
    p[np.arange(len(x)), labels] -= 1
    gradient = second.backward(p / len(x), 0.1)
    gradient[hidden <= 0] = 0
    first.backward(gradient, 0.1)
    return loss


@program(lambda rng, n: (rng.integers(0, 50, n), *normal(rng, (50, 64), (64, 192))), 8, 900)
def causal_attention(tokens, embedding, w, heads=4):
    x = embedding[tokens]
    y = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    q, k, v = (a.reshape(len(x), heads, -1).swapaxes(0, 1) for a in np.split(y @ w, 3, axis=-1))
    scores = q @ k.transpose(0, 2, 1) / q.shape[-1] ** 0.5
    scores[:, np.triu(np.ones((len(x), len(x)), bool), 1)] = -np.inf
    return x + np.hstack(list(softmax(scores) @ v))


@program(lambda rng, n: normal(rng, (3, n, 16), (48, 128), 128), 4, 10_000)
def lstm(sequence, w, b):
    h = np.zeros((sequence.shape[1], len(b) // 4), sequence.dtype)
    c, outputs = h.copy(), []
    for x in sequence:
        i, f, o, g = np.hsplit(np.concatenate([x, h], axis=1) @ w + b, 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        outputs.append(h)
    return np.stack(outputs), c


@program(lambda rng, n: normal(rng, (n, 3, 10, 10), (8, 3, 3, 3)), 2, 1500)
def convolution_block(x, filters):
    patches = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(2, 3))
    y = np.einsum("nchwij,fcij->nfhw", patches, filters, optimize=True)
    y = (y - y.mean((0, 2, 3), keepdims=True)) / (y.std((0, 2, 3), keepdims=True) + 1e-5)
    n, f, h, w = y.shape
    return y.clip(0).reshape(n, f, h // 2, 2, w // 2, 2).max(axis=(3, 5))


def optimiser(rng, n):
    weights, gradients = (dict(zip("wb", normal(rng, (n, n), n), strict=True)) for _ in range(2))
    moments = {key: [np.zeros_like(w), np.zeros_like(w)] for key, w in weights.items()}
    return weights, gradients, {"t": 0, "moments": moments}


@program(optimiser, 6, 1500)
def adam(weights, gradients, state, rate=1e-3):
    state["t"] += 1
    length = np.sqrt(sum(np.sum(g**2) for g in gradients.values()))
    for key, w in weights.items():
        g = gradients[key] * min(1.0, 5 / length)
        m, v = state["moments"][key]
        m[:] = 0.9 * m + 0.1 * g
        v[:] = 0.999 * v + 0.001 * g * g
        w -= rate * m / (1 - 0.9 ** state["t"]) / (np.sqrt(v / (1 - 0.999 ** state["t"])) + 1e-8)
