"""Coordinates, edited copies, series and bits."""

import numpy as np
import pytest
from support import check_compiled, check_error, special_values, whole_numbers


def test_coordinates(backend):
    cases = """
        np.unravel_index(x.argmax(), x.shape), np.unravel_index(y, (2, 2, 3), "F")
        np.ravel_multi_index((y, y[0]), (5, 6)), np.ravel_multi_index(y[:2], (2, 3), "wrap", "F")
        x[np.triu_indices_from(x, k=1)], np.tril_indices_from(x, -1), np.diag_indices_from(x)
    """
    check_compiled(cases, backend, whole_numbers((4, 4)), whole_numbers((3, 4), "u1"))


def test_edited_copies(backend):
    cases = """
        np.delete(x, 1, 0), np.delete(x, slice(0, None, 2)), np.delete(x.T, [0, -1], 1).ravel("K")
        np.insert(x, 1, 7.5, 1), np.insert(x, 2, x[:, 0], 1), np.insert(x, [3, 0], x[:2], 0)
        np.insert(y, -1, x[0]), np.resize(x, (2, 17)), np.choose(y % 3, [x[0], 2, y])
        np.choose(y, x[:2], mode="clip"), np.choose(y[0], [1.5, 2], mode="wrap")
    """
    check_compiled(cases, backend, whole_numbers((4, 6)), whole_numbers(6, "i1"))


def test_series(backend):
    cases = """
        np.unwrap(x, period=4), np.unwrap(x, 5, 0, period=3.0), np.unwrap(x[:, :3])
        np.vander(x[0]), np.vander(x[0].astype("i1"), 3, True), np.logspace(x[0, 0], 2, 7)
    """
    check_compiled(cases, backend, whole_numbers((4, 6), "f8"), ulps=4)


@pytest.mark.parametrize("dtypes", [("i1", "f4"), ("u8", "f8")])
def test_bits(backend, dtypes):
    check_compiled("np.bitwise_count(x), np.spacing(y)", backend, *map(special_values, dtypes))


def test_errors():
    x = whole_numbers(9, "i8")
    check_error(lambda x: np.unravel_index(x, (2, 2)), x)
    check_error(lambda x: np.ravel_multi_index((x, x), (2, 2)), x)
    check_error(lambda x: np.choose(x, [1, 2]), x)
    check_error(lambda x: np.delete(x, 9), x)
    check_error(lambda x: np.insert(x, 10, 1), x)
