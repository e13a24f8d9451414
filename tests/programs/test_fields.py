"""Ordinary programs from several fields give NumPy's results, and make NumPy's writes."""

import pytest

import tilefoundry as tf
from benchmarks.fields import PROGRAMS, assert_close


@pytest.mark.parametrize("backend", ["auto", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_program_matches_numpy(name, backend):
    program = PROGRAMS[name]
    jitted = tf.jit(program.function, backend=backend)
    for seed in range(2):  # new values show whatever the first trace wrongly kept
        ours, theirs = (program.inputs("small", seed) for _ in range(2))
        assert_close(jitted(*ours), program.function(*theirs))
        assert_close(ours, theirs, "arguments")
