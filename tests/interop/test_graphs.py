"""Calls that are captured in a CUDA graph."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import whole_numbers

import tilefoundry as tf

pytestmark = pytest.mark.gpu
SHAPE = (2048, 256)
WEIGHTS = whole_numbers(256, seed=9)


def plain(x):
    return x * 2 + 1


def with_scratch(x):
    return x - x.max(0) + x.min()


def with_constant(x):
    return x * np.array([1, 2, 3, 4] * 16, "f4").repeat(4)


def with_host_array(x):
    return x * WEIGHTS


def in_place(x):
    x[1:] += x[:-1]
    return x


def replays(torch, f, reference):
    x, graph = torch.zeros(SHAPE, device="cuda"), torch.cuda.CUDAGraph()
    f(x)
    with torch.cuda.graph(graph):
        result = f(x)
    for seed in (1, 2):
        host = whole_numbers(SHAPE, seed=seed)
        x.copy_(torch.from_numpy(host))
        graph.replay()
        assert_array_equal(result.cpu().numpy(), reference(host), strict=True)


@pytest.mark.parametrize("f", [plain, with_scratch, with_constant, with_host_array, in_place])
def test_a_replay_sees_new_contents(torch, f):
    replays(torch, tf.jit(f), f)


def test_a_captured_array_of_ours(torch):
    weights = tf.asarray(WEIGHTS, device="cuda")
    replays(torch, tf.jit(lambda x: x * weights), with_host_array)


def test_our_arrays_may_die_during_a_capture(torch):
    f, x = tf.jit(plain), torch.zeros(8, device="cuda")
    doomed, graph = [tf.zeros(2**20, device="cuda")], torch.cuda.CUDAGraph()
    f(x)
    with torch.cuda.graph(graph):
        doomed.clear()
        result = f(x)
    graph.replay()
    assert result.tolist() == [1] * 8


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x[x[:, 0].astype("i8")],  # the index may be out of range
        lambda x: x + 1 if x.sum() == 0 else x,
        lambda x: np.linalg.pinv(x),
    ],
)
def test_what_cannot_be_captured(torch, f):
    jitted, x = tf.jit(f), torch.zeros(SHAPE, device="cuda")
    jitted(x)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        with pytest.raises(tf.DeviceError, match="CUDA graph cannot capture"):
            jitted(x)
        x + 1  # the capture is unharmed
    assert_array_equal(jitted(x).cpu().numpy(), f(np.zeros(SHAPE, "f4")), strict=True)
