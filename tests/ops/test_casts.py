"""Every cast between two dtypes."""

import numpy as np
import pytest
from support import BF16, DTYPES, assert_same, is_float, quietly, special_values

import tilefoundry as tf


def to_bfloat16(x):
    """Rounds once. ml_dtypes may go through float32, and round twice."""
    with quietly():
        fraction, exponent = np.frexp(x.astype(np.longdouble))
        kept = 8 + np.minimum(exponent + 125, 0)
        return (
            np.ldexp(np.rint(np.ldexp(fraction, kept)), exponent - kept).astype("f4").astype(BF16)
        )


def samples(dtype):
    rng = np.random.default_rng(0)
    if dtype.kind == "b":
        return special_values(dtype)
    bits = rng.integers(0, 256, 600 * dtype.itemsize, np.uint8).view(dtype)
    # Beside the halfway points of each narrower float.
    ties = [(1 << 60) + (1 << 60 - p) + nudge for p in (8, 11, 24, 53) for nudge in (-1, 0, 1)]
    ties = np.array([tie >> 30 | tie & 1 for tie in ties] + ties)
    if is_float(dtype):
        ties = np.concatenate([ties * 2.0**-30, ties * 2.0**-48, rng.uniform(-300, 300, 100)])
    with quietly():
        return np.concatenate([special_values(dtype), bits, ties.astype(dtype)])


def all_casts(x):
    return {dtype.name: x.astype(dtype) for dtype in DTYPES}


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_cast(source, backend):
    x = samples(source)
    actual = tf.jit(all_casts, backend=backend)(x)
    with quietly():
        x = x.astype("f4") if source == BF16 else x
        for dtype in DTYPES:
            expected = to_bfloat16(x.astype("u1") if x.dtype == bool else x)
            expected = expected if dtype == BF16 else x.astype(dtype)
            defined = np.ones(x.shape, bool)
            if is_float(source) and dtype.kind in "iu":  # C leaves the rest open
                whole, info = np.trunc(x.astype("f8")), np.iinfo(dtype)
                defined = (whole >= float(info.min)) & (whole < float(info.max + 1))
            assert_same(actual[dtype.name][defined], expected[defined], name=dtype.name)


@pytest.mark.parametrize("half", [np.dtype("f2"), BF16], ids=str)
def test_every_16_bit_float_and_the_points_between(half, backend):
    x = np.arange(1 << 16, dtype="u2").view(half)
    with quietly():
        wide = x.astype("f4")
        middle = wide[:-1] / 2 + wide[1:] / 2
        between = np.stack([np.nextafter(middle, 0), middle, np.nextafter(middle, 2 * middle)])
        expected = wide, between.astype(half)
    convert = tf.jit(lambda x, y: (x.astype("f4"), y.astype(half)), backend=backend)
    assert_same(convert(x, between), expected)


def test_a_round_trip_keeps_its_rounding(backend):
    def trips(x):
        return [x.astype(through).astype(x.dtype) for through in ("f2", "f4", "i4", "bool")]

    x = np.random.default_rng(0).uniform(-1000, 1000, 101)
    assert_same(tf.jit(trips, backend=backend)(x), trips(x))
