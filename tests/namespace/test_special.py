"""`scipy.special`, compiled."""

import subprocess
import sys

import numpy as np
import pytest
from support import check_call, special_values, whole_numbers

import tilefoundry as tf

special = pytest.importorskip("scipy.special")


def check_compiled(function, backend, *arguments, ulps=4):
    check_call(tf.jit(function, backend=backend, strict=True), function, *arguments, ulps=ulps)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_ufuncs_over_their_range(dtype, backend):
    def ufuncs(x, y):
        single = x.astype("f4")
        return (
            *(special.erf(x), special.erfc(single), special.expit(x), special.logit(x)),
            *(special.xlogy(y, x), special.xlogy(0, x), special.expit(x[0])),
        )

    random = np.random.default_rng(0)
    spans = [random.uniform(*ends, 4000) for ends in ((0, 1), (-11, 11), (-760, 760))]
    x = np.concatenate([special_values(dtype), *spans, np.geomspace(1e-37, 1, 999)], dtype=dtype)
    check_compiled(ufuncs, backend, x, random.choice(special_values(dtype), x.size))


@pytest.mark.parametrize("dtype", ["?", "i1", "i8", "f2"])
def test_dtypes_of_ufuncs(dtype):
    def ufuncs(x):
        return special.erf(x), special.xlogy(x, 2.5), special.expit(x, out=np.zeros(5))

    check_compiled(ufuncs, "reference", whole_numbers(5, dtype))


@pytest.mark.parametrize("dtype", ["i4", "f4", "f8"])
def test_normalisers(dtype, backend):
    softmax = special.softmax

    def normalise(x):
        return (
            *(softmax(x, axis=1), softmax(x[-1]), special.log_softmax(x, -1)),
            *(special.logsumexp(x, 1), special.logsumexp(x[-2:]), special.logsumexp(x[-1, 0])),
            special.logsumexp(x, axis=0, keepdims=True),
        )

    x = whole_numbers((7, 5), dtype)
    if x.dtype.kind == "f":
        x[0], x[1, 0], x[2, :2], x[3, 1], x[4, :2] = -np.inf, -np.inf, np.inf, np.nan, 1000
    check_compiled(normalise, backend, x, ulps=16)  # the log of a sum near 1 magnifies its error


def test_weights_are_left_to_scipy():
    def weighted(x):
        return x + special.logsumexp(np.ones(3), b=np.arange(3))

    check_call(tf.jit(weighted, backend="reference"), weighted, np.ones(2))


def test_scipy_is_not_imported():
    code = "import sys, tilefoundry; sys.exit('scipy.special' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
