"""Lists, dicts and records: as state, as arguments and as results."""

import copy
import dataclasses
import enum
import functools
from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from tests.tracing.stories import Pair, X, cached, uncached


@cached
def test_containers(jit):
    state = {"ks": [1.0, 2.0], "w": (np.ones(4),), "on": {"a"}, "many": list(range(100))}
    f = jit(
        lambda x: x * sum(state["ks"]) + state["w"][0] + ("b" in state["on"]) + state["many"][70]
    )
    for change in (
        lambda: None,
        lambda: state["ks"].append(3),
        lambda: state["ks"].__setitem__(0, 9.0),
        lambda: state["w"][0].fill(4),
        lambda: state["on"].add("b"),
        lambda: state["many"].reverse(),
    ):
        change()
        yield f(X)


@cached
def test_container_writes(jit):
    log, window, sums, seen, order = [], deque(maxlen=2), defaultdict(float), set(), OrderedDict()

    @jit
    def f(x, name, dt):
        log.append(x.sum())
        window.append(x * dt)
        sums[name] += dt
        seen.add(name)
        order[name] = order.pop(name, 0) + 1
        return sum(window)

    for i, name in enumerate("abaabba"):
        del log[:-1]
        yield f(X + i, name, 0.5 * i), log, window, sums, seen, order


@cached
def test_keys_that_are_not_plain(jit):
    class Mode(enum.Enum):
        A, B = 1, 2

    class Node:
        pass

    def g(x):
        return x + 1

    node = Node()
    table = {Mode.A: np.ones(4), node: 2.0, g: 3.0, np.sum: 4.0, np.dtype("f8"): 5.0}

    @jit
    def f(x, n):
        table[Mode.A] += 1
        return x * table.get(n, -1) + table[g] + table[np.sum] + table[x.dtype] + table[Mode.A]

    yield f(X, node), f(X, Node()), f(X, node)
    table[node] = 7.0
    yield f(X, node), table[Mode.A]


@uncached
def test_objects_in_containers_that_are_not_traced(jit):
    class Node:
        pass

    a, b = Node(), Node()
    frozen = {a}
    f = jit(lambda x, n: x * (n in frozen))
    yield f(X, a), f(X, b)
    frozen.add(b)
    yield f(X, b)


@cached
def test_identity(jit):
    f = jit(lambda x, a, b: x + 1 if a is b else x - 1)
    for make in (X.copy, list, dict, SimpleNamespace, lambda: lambda: 0):
        a, b = make(), make()
        yield f(X, a, b), f(X, a, a), f(X, a, b)


@cached
def test_one_list_under_two_names(jit):
    @jit
    def f(a, b):
        a[0] = a[0] + 1
        return b[0] * X

    a = [1]
    yield f([1], [1]), f(a, a), a


@cached
def test_repeating_a_list_in_place(jit):
    @jit
    def f(items, n):
        items *= n

    for n in (2, 3):
        items = [1]
        yield f(items, n), items


class Typed(NamedTuple):
    a: np.ndarray
    k: float = 2.0

    def scaled(self):
        return self.a * self.k


@dataclasses.dataclass(frozen=True)
class Frozen:
    a: np.ndarray
    k: float = 2.0


@dataclasses.dataclass(slots=True)
class Slots:
    a: np.ndarray
    notes: list = dataclasses.field(default_factory=list)


@cached
def test_structures_in_and_out(jit):
    @jit
    def f(pair, typed, frozen, slots, table):
        slots.a = slots.a + 1
        return {
            "pair": pair._replace(a=pair.a + pair.b),
            "typed": Typed(typed.scaled()),
            "frozen": dataclasses.replace(frozen, a=frozen.a * frozen.k),
            "fields": dataclasses.asdict(frozen),
            "slots": [Slots(slots.a * 2), slots],
            "rest": (None, "text", table["k"] + 1, SimpleNamespace(a=-pair.a), {table["k"]}),
            "slice": slice(table["k"], None).start,
        }

    for k in (1, 2, 3):
        result = f(Pair(X * k, k), Typed(X, k), Frozen(X, k), Slots(X * k), {"k": k})
        yield result
        result["slots"][0].notes.append("must not reach the next result")


@cached
def test_copies_of_objects(jit):
    @jit
    def f(state, slots):
        state.a = state.a + 1
        slots.a = slots.a * 2
        shallow, deep = copy.copy(state), copy.deepcopy(state)
        state.a += 1
        return shallow, deep, copy.copy(slots)

    state, slots = SimpleNamespace(a=X, k=1.0), Slots(X)
    for state.k in (1.0, 2.0, 3.0):
        yield f(state, slots), state


@cached
def test_handing_out_methods_and_partials(jit):
    class A:
        def get(self, x):
            return x * self.k

    f = jit(lambda a, x: (a.get, functools.partial(np.add, x * a.k)))
    for k in (2, 3):
        a = A()
        a.k = k
        method, partial = f(a, X)
        a.k = 7
        yield method(X), partial(X)
