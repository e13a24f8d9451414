"""Plans of several kernels, which later calls replay as CUDA graphs."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import whole_numbers

import tilefoundry as tf

pytestmark = pytest.mark.gpu
CALLS = 8


@pytest.fixture
def launched(monkeypatch):
    """The graphs that were launched."""
    from cuda.bindings import driver

    found, launch = [], driver.cuGraphLaunch
    monkeypatch.setattr(driver, "cuGraphLaunch", lambda *x: found.append(x[0]) or launch(*x))
    return found


def rolled(x, k, trips=12):
    x = x * k
    for i in tf.range(trips):
        x = np.roll(x, 1, 0)[:, ::-1] + i % 3
    return x + 1


@pytest.mark.parametrize("trips", [12, 700])
@pytest.mark.parametrize("keeps", [False, True])
def test_new_addresses_contents_and_scalars(torch, launched, trips, keeps):
    f, kept = tf.jit(rolled), []
    for call in range(3 * CALLS):
        host, k = whole_numbers((300, 200), seed=call), float(call // CALLS)
        x = torch.from_numpy(host).cuda()
        kept.append((x, f(x, k, trips), rolled(host, k, trips)))
        for _, ours, theirs in kept[-3:]:
            assert_array_equal(ours.cpu().numpy(), theirs, strict=True)
        if not keeps:
            kept.clear()
    assert len(launched) >= CALLS


def test_the_sign_of_a_zero(torch):
    f, x = tf.jit(lambda x, k: (x - x.max(0) + x.min()) * k), torch.ones(2048, 256).cuda()
    for k in [0.0] * CALLS + [-0.0] * CALLS:
        assert f(x, k).signbit().all().item() == np.signbit(k)


def test_tensor_maps(torch, launched):
    f = tf.jit(lambda a, b: (a @ b) @ b)
    b = torch.eye(1024).flip(0).cuda().bfloat16()
    for _ in range(2 * CALLS):
        a = torch.randn(1024, 1024).cuda().bfloat16()
        assert torch.equal(f(a, b), a)
    assert launched


def test_threads_and_streams(torch):
    f = tf.jit(rolled)

    def work(seed):
        host = whole_numbers((300, 200), seed=seed)
        with torch.cuda.stream(torch.cuda.Stream()) if seed % 2 else contextlib.nullcontext():
            x, expected = torch.from_numpy(host).cuda(), rolled(host, 2.0)
            for _ in range(10 * CALLS):
                assert_array_equal(f(x, 2.0).cpu().numpy(), expected, strict=True)
                torch.cuda.synchronize()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_inside_the_callers_capture(torch):
    f, x, graph = tf.jit(rolled), torch.zeros(300, 200).cuda(), torch.cuda.CUDAGraph()
    for _ in range(CALLS):
        f(x, 2.0)
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            result = f(x, 2.0)
    host = whole_numbers((300, 200))
    x.copy_(torch.from_numpy(host))
    graph.replay()
    assert_array_equal(result.cpu().numpy(), rolled(host, 2.0), strict=True)
