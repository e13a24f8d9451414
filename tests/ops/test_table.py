"""Every op of the table, in every dtype, on every pair of special values."""

import numpy as np
import pytest
from support import BF16, DTYPES, NUMPY_DTYPES, assert_same, check_cases, is_float, quietly
from support import check as check_function
from support import special_values as specials

import tilefoundry as tf
from tilefoundry._jit.ops.table import OPS

UFUNCS = {
    name: op.numpy
    for name, op in OPS.items()
    if isinstance(op.numpy, np.ufunc) and op.numpy.__name__ == name
}
INEXACT = {
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "hypot", "arctan2"),
    *(arc + name + h for arc in ("", "arc") for name in ("sin", "cos", "tan") for h in ("", "h")),
    *("power", "float_power", "logaddexp", "logaddexp2"),
}
# NumPy's choice between zeros of opposite sign depends on its version and on the CPU.
EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin", "nextafter"}


def pairs(first, second):
    return [grid.ravel() for grid in np.meshgrid(specials(first), specials(second))]


def applied(names, x, y):
    results = {}
    for name in names:
        operands = [x, y][: UFUNCS[name].nin]
        if name == "power" and y.dtype.kind == "i":
            operands[1] = 5
        if name.startswith("logaddexp"):  # NumPy's own loses digits where the result nears zero
            operands[0] = abs(x)
        if name == "reciprocal" and not is_float(x.dtype):
            operands[0] = np.where(x == 0, True, x)
        result = UFUNCS[name](*operands)
        results[name] = result + False if name in EITHER_ZERO else result
    return results


def defined_for(dtype):
    names = []
    for name, ufunc in UFUNCS.items():
        try:
            given = np.dtype("f2") if dtype == BF16 else dtype
            ufunc.resolve_dtypes((given,) * ufunc.nin + (None,))
        except TypeError:
            continue
        names.append(name)
    return names


def in_bfloat16(names, x, y):
    wide = applied(names, x.astype("f4"), y.astype("f4"))
    results = {name: r.astype(BF16) if r.dtype == "f4" else r for name, r in wide.items()}
    return results | {"nextafter": np.nextafter(x, y) + BF16.type(0)}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_op(dtype, backend):
    names = defined_for(dtype)
    if dtype.kind in "iub":  # these only convert their operands, which test_mixed_dtypes covers
        names = [name for name in names if name not in INEXACT - {"power", "exp", "hypot"}]
    x, y = pairs(dtype, dtype)
    with quietly():
        expected = (in_bfloat16 if dtype == BF16 else applied)(names, x, y)
    actual = tf.jit(applied, backend=backend, strict=True)(names, x, y)
    for name in names:
        assert_same(actual[name], expected[name], 4 * (name in INEXACT), name)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u2", "i4", "i8", "u8"])
def test_arithmetic_on_random_bits(dtype, backend):
    x, y = np.random.default_rng(0).integers(0, 256, (2, 8 * 1001), np.uint8).view(dtype)
    cases = ["x + y", "x - y", "x * y", "x / y", "x // y", "x % y", "np.sqrt(x)", "x * y + x"]
    check_cases([*cases, "x // 7", "x % 7", "x / 3", "x * 0", "x + 0", "x - x"], backend, x, y)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES, ids=str)
def test_mixed_dtypes(dtype, backend):
    def mixed(x, others):
        return [(x[:, None] * y, x[:, None] < y, y == x[:, None]) for y in others]

    x, others = specials(dtype), [np.resize(specials(other), 32) for other in NUMPY_DTYPES]
    with quietly():
        assert_same(tf.jit(mixed, backend=backend)(x, others), mixed(x, others))


@pytest.mark.parametrize("dtype", ["bool", "i1", "u1", "i8", "u8", "f2", "f4"])
def test_python_numbers_are_weak(dtype, backend):
    cases = """
        x + 1, 3 - x, x * 0.1, 2.5 / x, x // 2, 7 % x, x + True, x * 1e300
        x ** 2, x ** 1, x ** 0, x * np.float32(3), x + np.int16(3), x - np.array(1.5)
        x < 1000, x == -1, -1 >= x, x != 2**63, x > 0.5
        np.where(x > 1, x, 0), np.where(x > 1, 1.5, x), np.where(x, 1, 2), np.where(x, 1, 2.0)
        np.clip(x, 1, 3), np.clip(x, -1.5, 2.5), np.clip(x, None, 2), divmod(x, 3)
    """
    if dtype == "bool":
        cases = cases.replace(", x != 2**63", "")
    check_cases(cases, backend, specials(dtype))


def test_bfloat16_follows_the_rules_of_float16(backend):
    def mixed(x):
        others = [x.astype(dtype) for dtype in ("i1", "i2", "f4", "f8")]
        return [x * 0.5, x + 1, x.sum(), x.mean(), x @ x, *(x + other for other in others)]

    x = np.arange(8, dtype=np.float16)
    expected = [r.astype(BF16) if r.dtype == "f2" else r for r in mixed(x)]
    assert_same(tf.jit(mixed, backend=backend)(x.astype(BF16)), expected)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i8"])
def test_integer_powers_wrap(dtype, backend):
    x, y = pairs(dtype, dtype)
    check_cases("x ** y, 3 ** y", backend, x[y >= 0], y[y >= 0])


def test_float32_quotients_and_roots_have_numpys_bits(backend):
    count = 1 << (24 if backend == "cuda" else 15)
    rng = np.random.default_rng(0)
    anywhere = rng.integers(0, 2**32, (2, count), np.uint32).view("f4")
    # Significands near 1 and 2 are the hardest to round.
    ends = (np.uint32(127 << 23) + rng.integers(-2000, 2000, (2, count))).astype("u4").view("f4")
    for x, y in (anywhere, ends, rng.standard_normal((2, count), np.float32)):
        check_function(lambda x, y: (x / y, x / y[0], np.sqrt(abs(x))), backend, x, y)
