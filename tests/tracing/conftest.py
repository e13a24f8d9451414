"""Fixtures that play one story twice, with and without the decorator."""

import dataclasses
import sys
import textwrap
from collections import deque
from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import tilefoundry as tf
from tilefoundry.tracing.trace import Trace


def snapshot(value):
    """Equal only for the same types, structure and bits."""
    kind = type(value)
    if issubclass(kind, np.ndarray | np.generic):
        return kind.__name__, str(value.dtype), value.shape, repr(value.tolist())
    if issubclass(kind, dict):
        return kind.__name__, [snapshot(item) for item in value.items()]
    if issubclass(kind, tuple | list | deque):
        return kind.__name__, [snapshot(item) for item in value]
    if issubclass(kind, set | frozenset):
        return kind.__name__, sorted(map(snapshot, value))
    if dataclasses.is_dataclass(kind):
        return kind.__name__, [snapshot(getattr(value, f.name)) for f in dataclasses.fields(kind)]
    if kind is SimpleNamespace:
        return kind.__name__, snapshot(vars(value))
    return kind.__name__, repr(value)


@pytest.fixture
def play():
    """Runs `story(jit)`, a generator, and compares all that it yields with plain Python's."""

    def play(story, **options):
        expected = [snapshot(value) for value in story(lambda function: function)]
        jit = partial(tf.jit, **{"backend": "reference", **options})
        assert [snapshot(value) for value in story(jit)] == expected
        assert expected

    return play


@pytest.fixture
def module(monkeypatch):
    """Makes an importable module from text."""

    def make(name, text="", **values):
        made = ModuleType(name)
        vars(made).update(np=np, **values)
        monkeypatch.setitem(sys.modules, name, made)
        exec(textwrap.dedent(text), vars(made))
        return made

    return make


@pytest.fixture
def traces(monkeypatch):
    """The names of the functions that have been traced, once for each time."""
    names, begin = [], Trace.__init__

    def counting(self, name, *args, **kwargs):
        names.append(name)
        begin(self, name, *args, **kwargs)

    monkeypatch.setattr(Trace, "__init__", counting)
    return names
