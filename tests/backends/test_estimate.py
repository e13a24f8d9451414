"""What `auto` sends to a GPU, of arrays that are on the host."""

import numpy as np
import pytest

import tilefoundry as tf
from tilefoundry._jit.backends import estimate, select


def smooth(x, trips):
    for _ in tf.range(trips):
        x = (x + np.roll(x, 1)) / 2
    return x


@pytest.mark.parametrize(
    ("f", "size", "backend"),
    [
        (lambda x: x + 1, 1 << 22, "cpu"),
        (lambda x: x.sum(), 1 << 22, "cpu"),
        (lambda x: np.sort(x), 1 << 22, "cuda"),
        (lambda x: np.broadcast_to(x, (1 << 16, x.size)).max(1), 1 << 16, "cuda"),
        (lambda x: smooth(x, 2), 1 << 20, "cpu"),
        (lambda x: smooth(x, 2000), 1 << 20, "cuda"),
        (lambda x: smooth(x, 100_000), 1 << 10, "cpu"),
    ],
)
def test_the_choice(f, size, backend, monkeypatch):
    monkeypatch.setattr(estimate, "thread_count", lambda: 8)
    monkeypatch.setattr(select, "gpu_is_usable", lambda: True)
    assert f"on the {backend} back end" in str(tf.jit(f).lower(np.ones(size, "f4")))
