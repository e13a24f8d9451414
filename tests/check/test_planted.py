"""Faults planted in the kernel IR, each of which `tf.check` must report."""

import linecache
from dataclasses import replace

import meshes
import numpy as np
import pytest
import rmsnorm
import staged_matmul
import stores
from support import whole_numbers

import tilefoundry as tf
from tilefoundry._jit import plan
from tilefoundry._jit.kernel import ir
from tilefoundry._jit.layouts.index import ZERO, as_expr


def rewritten(body, rule):
    """`rule` gives a statement's replacement, or None to drop it."""
    inner = (replace(s, body=rewritten(s.body, rule)) if hasattr(s, "body") else s for s in body)
    return [new for statement in inner if (new := rule(statement)) is not None]


@pytest.fixture
def failure(monkeypatch):
    """The report on a call whose kernels for the GPU, or else the CPU, go through `damage`."""

    def report(damage, function, *arguments, gpu=True):
        lower = plan.lower

        def damaged(name, placed, target, counters):
            kernel = lower(name, placed, target, counters)
            return damage(kernel) if target.is_gpu == gpu else kernel

        monkeypatch.setattr(plan, "lower", damaged)
        monkeypatch.setattr("tilefoundry.checking.runs.gpu_is_usable", lambda: False)
        with pytest.raises(tf.CheckError) as caught:
            tf.check(function, *arguments)
        assert str(caught.value.report) in str(caught.value)
        spared = "cpu" if gpu else "simulator"
        assert all(c.ok for c in caught.value.report.comparisons if c.backend == spared)
        return caught.value.report

    return report


def each(rule):
    return lambda kernel: replace(kernel, body=rewritten(kernel.body, rule))


def text_at(location):
    return linecache.getline(*location).strip()


def fault_of(report, what):
    return next(fault for fault in report.faults if what in fault.what)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def test_a_dropped_barrier(failure):
    drop = each(lambda s: None if isinstance(s, ir.Barrier) else s)
    report = failure(drop, rmsnorm.rmsnorm, normal(3, 512), normal(512))
    race = fault_of(report, "a read of what another thread wrote")
    # Every thread reads four shares. A warp's first thread wrote one of them itself.
    assert (race.count, race.element) == (3 * (128 * 4 - 4), 0)
    assert (race.unit.cta, race.unit.thread) == (0, 1)
    assert race.unit.coordinates == {"block": 0, "t": 1}
    assert "np.mean(h * h" in text_at(race.location)


def test_a_coordinate_from_the_first_level_only(failure):
    def damage(kernel):
        def rule(s):
            is_coordinate = isinstance(s, ir.Let) and s.var.name.startswith("m")
            return replace(s, value=s.value.substitute({thread: ZERO})) if is_coordinate else s

        thread = kernel.mesh.thread
        return each(rule)(kernel)

    report = failure(damage, meshes.ctas_and_threads, whole_numbers((6, 128)))
    found = report.comparisons[0]
    assert (found.backend, found.wrong, found.unwritten) == ("simulator", 0, 6 * 124)
    assert (found.first.index, found.first.got) == ((0, 4), None)
    assert str(found.first.unit) == "CTA 0, thread 1 (c=0, t=1)"
    assert text_at(found.first.location) == "return mine + (m.c * 32 + m.t)"
    assert fault_of(report, "two threads write one element").count == 6 * 128


def test_one_shared_slice_for_all_threads(failure):
    def rule(s):
        if isinstance(s, ir.Transfer) and s.access.buffer.storage is tf.smem:
            offset = s.access.offset
            first = {var: ZERO for var in offset.variables if var.name == "m1x10"}
            return replace(s, access=replace(s.access, offset=offset.substitute(first)))
        return s

    a, b = normal(8, 16), normal(16, 20)
    report = failure(each(rule), staged_matmul.by_thread, a, b, np.float32(0))
    races = [fault for fault in report.faults if "two threads write" in fault.what]
    assert any("b[:, columns].T" in text_at(race.location) for race in races)
    found = report.comparisons[0]
    assert found.wrong >= 8 * 18 and found.first.index == (0, 0)
    assert found.first.expected == pytest.approx(a[0] @ b[:, 0], rel=1e-5)
    assert found.first.unit.coordinates == {"c": 0, "t": 0}
    assert text_at(found.first.location) == "out[rows, columns] = acc"


def test_a_wrong_reduction_group(failure):
    def rule(s):
        crosses_rows = isinstance(s, ir.Compute) and (s.op, s.detail) == ("shuffle", 4)
        return replace(s, detail=8) if crosses_rows else s

    x = normal(8, 64)
    x[:4] = 1  # in the first CTA, any group gives the right sum
    report = failure(each(rule), rmsnorm.rmsnorm, x, normal(64), 8, 4)
    found = report.comparisons[0]
    assert not report.faults
    assert (found.wrong, found.unwritten, found.first.index) == (4 * 64, 0, (4, 0))
    assert str(found.first.unit) == "CTA 1, thread 0 (block=1, row=0, t=0)"
    assert text_at(found.first.location).startswith("return tf.cast(h * scale")


def test_an_undersized_buffer(failure):
    def damage(kernel):
        def rule(s):
            is_ours = isinstance(s, ir.Transfer) and s.access.buffer == whole
            return replace(s, access=replace(s.access, buffer=short)) if is_ours else s

        (whole,) = kernel.shared
        short = replace(whole, size=whole.size - 1)
        return replace(each(rule)(kernel), shared={short: 0})

    report = failure(damage, rmsnorm.rmsnorm, normal(3, 512), normal(512))
    outside = fault_of(report, "out of bounds")
    assert (outside.count, outside.element) == (3 * (1 + 128), 3)
    assert str(outside.unit) == "CTA 0, thread 96 (block=0, t=96)"
    assert "np.mean(h * h" in text_at(outside.location)
    assert report.comparisons[0].wrong == 3 * 512


def test_a_divergent_barrier(failure):
    def damage(kernel):
        few = (as_expr(99) - kernel.mesh.thread.expr,)
        return each(lambda s: ir.Phase([s], few) if isinstance(s, ir.Barrier) else s)(kernel)

    report = failure(damage, rmsnorm.rmsnorm, normal(3, 512), normal(512))
    divergent = fault_of(report, "divergent barrier")
    assert (divergent.count, divergent.unit.thread) == (3 * 28, 100)


def skipping(offset):
    """No store reaches that element of global memory."""

    def rule(s):
        if not isinstance(s, ir.Store) or s.access.buffer.storage is not tf.gmem:
            return s
        at = s.access.offset - offset
        sides = (replace(s.access, guard=(*s.access.guard, c - 1)) for c in (at, at * -1))
        return ir.Phase([replace(s, access=access) for access in sides])

    return each(rule)


@pytest.mark.parametrize("dtype", ["f4", "u1", bool])
def test_a_missing_store_where_the_argument_is_right_already(failure, dtype):
    report = failure(skipping(100), stores.fill, np.zeros(385, dtype))
    found = report.comparisons[0]
    assert (found.output, found.unwritten, found.first.index) == ("out", 1, (100,))
    assert text_at(found.first.location) == "out[...] = 0"


def test_one_element_of_a_million(failure):
    x = normal(1000, 1000)
    report = failure(skipping(765432), lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True), x)
    found = report.comparisons[0]
    assert (found.wrong, found.unwritten, found.first.index) == (0, 1, (765, 432))
    assert found.first.unit is not None


def test_one_bit_on_the_cpu(failure):
    def rule(s):
        is_constant = isinstance(s, ir.Compute) and s.op == "constant"
        return replace(s, detail=s.detail + 1) if is_constant and s.result.dtype == "f4" else s

    x = np.zeros(1000, np.float32)
    x[77] = 1
    (_, found) = failure(each(rule), lambda x: x * 3, x, gpu=False).comparisons
    assert (found.backend, found.wrong, found.first.index) == ("cpu", 1, (77,))
    assert (found.first.got, found.first.expected) == (3.0000002, 3)


def test_a_lost_bounds_check(failure):
    drop = each(lambda s: None if isinstance(s, ir.Store) and s.contended else s)
    report = failure(drop, stores.take_rows, normal(4, 8), np.array([1, 4]))
    assert "out of bounds for axis 0" in fault_of(report, "does not raise").what


def test_a_fault_in_an_early_piece(failure):
    def function(x):
        y = x + 1
        return float(y.max())

    report = failure(skipping(5), function, normal(40))
    assert any(c.unwritten == 1 and c.first.index == (5,) for c in report.comparisons)
