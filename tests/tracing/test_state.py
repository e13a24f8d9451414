"""Whatever a function reads is guarded, and whatever it writes is written on every call.

Each story is played with and without the decorator. One marked `cached` must also need no fallback.
"""

import contextlib
import copy
import dataclasses
import enum
import functools
import json
import math
import os
import random
import time
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Hashable, Iterable, Sized
from types import SimpleNamespace
from typing import NamedTuple, SupportsIndex

import numpy as np
import pytest

import tilefoundry as tf

X = np.arange(1.0, 5.0)
X.flags.writeable = False


def story(strict):
    def as_test(steps):
        def test(play, module):
            takes_module = steps.__code__.co_argcount == 2
            play(functools.partial(steps, module=module) if takes_module else steps, strict=strict)

        return test

    return as_test


cached, uncached = story(strict=True), story(strict=False)


@cached
def test_globals(jit, module):
    m = module("m", "def f(x): return abs(x) * K + W", K=2.0, W=np.ones(4))
    f = jit(m.f)
    for m.K in (2.0, 3.0, 3, -0.0, True, np.float32(2), np.full(4, 7.0)):
        yield f(X)
    m.W[1] = 9
    yield f(X)
    m.W, m.abs = np.ones((2, 1), np.int8), np.negative
    yield f(X)


@cached
def test_globals_by_computed_name(jit, module):
    text = """
    def f(x): return x * globals().get("K", 1) + sum(v for k, v in globals().items() if k[0] == "Q")
    """
    m = module("m", text)
    f = jit(m.f)
    yield f(X)
    m.K = 4
    yield f(X)
    m.Q1 = 5
    yield f(X)


@cached
def test_helpers_in_other_modules(jit, module):
    lib = module("lib", "def g(x): return x * K + np.zeros(4)", K=2)
    m = module("m", "import lib\nfrom lib import g\ndef f(x): return g(x) + lib.g(x) * lib.K")
    f = jit(m.f)
    yield f(X)
    lib.K = 5
    yield f(X)
    lib.g = lambda x: -x
    yield f(X)
    m.g.__code__ = (lambda x: x * x).__code__
    yield f(X)


@cached
def test_imports_inside(jit, module):
    @jit
    def f(x):
        import numpy as xp
        import settings
        from settings import K

        return xp.ones(4) * x * K + getattr(settings, "B", 0) + vars(settings)["K"]

    settings = module("settings", K=2)
    yield f(X)
    settings.K = 3
    yield f(X)
    settings.B = 1
    yield f(X)
    module("settings", K=8)
    yield f(X)


@cached
def test_module_named_like_a_private_library(jit, module):
    m = module("_math", K=2)
    f = jit(lambda x: x * m.K)
    for m.K in (2, 3):
        yield f(X)


@cached
def test_closures_and_defaults(jit):
    k = 1.0

    def g(x, a=2.0, *, b=X):
        return x * k * a + b + getattr(g, "extra", 0)

    f = jit(g)
    yield f(X)
    k = 5.0
    yield f(X), f(X, 3), f(X, b=1), f(b=X, x=X), f(x=X, b=2 * X)
    g.__defaults__ = (7.0,)
    yield f(X)
    g.__kwdefaults__["b"] = -X
    yield f(X)
    g.extra = 3
    yield f(X)


@cached
def test_writes_to_globals_and_nonlocals(jit, module):
    text = """
    def f(x):
        global N, LAST
        N += 1
        LAST = x * N
        return x + N
    """
    m, total = module("m", text, N=0), 0.0

    @jit
    def f(x):
        nonlocal total
        total = total + m.f(x).sum()
        m.SEEN = True

    for _ in range(4):
        m.SEEN = False
        yield f(X), m.N, m.LAST, total, m.SEEN


@cached
def test_deleted_global_stays_deleted(jit, module):
    text = """
    def f(x):
        global K
        y = x * K
        del K
        return y, "K" in globals()
    """
    m = module("m", text)
    f = jit(m.f)
    for m.K in (2, 3):
        yield f(X), hasattr(m, "K")


@cached
def test_methods_properties_and_super(jit):
    class Base:
        gain = 2

        def __init__(self):
            self.w = np.ones(4)

        @property
        def twice(self):
            return self.w * 2

        @twice.setter
        def twice(self, value):
            self.w = value / 2

        def step(self, x):
            return x * self.twice * self.gain

        @staticmethod
        def shift(x):
            return x + 1

        @classmethod
        def kind(cls):
            return cls.gain

    class Child(Base):
        @jit
        def step(self, x):
            self.twice = self.twice + 2
            return self.shift(super().step(x)) + self.kind()

    a, b = Child(), Child()
    yield a.step(X), a.step(X), b.step(X), Child.step(b, x=X), a.w, b.w
    Base.gain = 3
    yield a.step(X)
    a.gain = 4
    yield a.step(X), b.step(X)
    Base.step = lambda self, x: -x
    yield a.step(X)
    a.shift = np.square
    yield a.step(X), b.step(X)


@cached
def test_class_attribute_through_dunder_class(jit):
    class A:
        k = 2

    f = jit(lambda a, x: x * a.__class__.k)
    g = jit(lambda a, x: x * type(a).k)
    for A.k in (2, 3):
        yield f(A(), X), g(A(), X)


@cached
def test_captured_decorated_method(jit):
    class Model:
        @jit
        def forward(self, x):
            return x * self.k

    model = Model()
    forward = model.forward
    f, g = jit(lambda x: forward(x) + 1), jit(forward)
    for model.k in (2, 3, X):
        yield f(X), g(X), forward == model.forward, forward.__name__


@cached
def test_decorated_static_and_class_methods(jit):
    class A:
        k = 2

        @jit
        @staticmethod
        def s(x):
            return x + 1

        @classmethod
        @jit
        def c(cls, x):
            return x * cls.k

        @property
        @jit
        def p(self):
            return X * self.k

    for A.k in (2, 3):
        yield A().s(X), A.s(X), A().c(X), A.c(X), A().p


@cached
def test_missing_attributes_and_slots(jit):
    class Slotted:
        __slots__ = ("k",)

    class Plain:
        pass

    f = jit(lambda a, x: x * getattr(a, "k", 1))
    for a in (Slotted(), Plain(), SimpleNamespace()):
        yield f(a, X)
        a.k = 3
        yield f(a, X)
        del a.k
        yield f(a, X)


@cached
def test_dynamic_attributes(jit):
    class Config:
        def __init__(self):
            object.__setattr__(self, "table", {"k": 2})

        def __getattr__(self, name):
            return self.table[name]

        def __setattr__(self, name, value):
            self.table[name] = value

    @jit
    def f(c, x):
        c.k += 1
        return x * c.k

    c = Config()
    yield f(c, X), f(c, X), f(c, X), c.table


@cached
def test_attributes_through_dict(jit):
    @jit
    def f(a, x):
        a.j = a.k + 1
        a.__dict__.update(k=a.k * 2)
        a.i = vars(a)["j"] + a.k
        return x * a.k * a.i

    a = SimpleNamespace(k=1)
    for _ in range(4):
        yield f(a, X), a


@cached
def test_descriptors(jit):
    class Doubled:
        def __get__(self, instance, owner):
            return instance._v + instance.bias

        def __set__(self, instance, value):
            instance._v = value * 2

    class A:
        v, bias = Doubled(), 0

        @functools.cached_property
        def lazy(self):
            return self.v * 10

    @jit
    def f(a, x):
        a.v = x
        a.bias += 1
        return a.v + a.lazy

    for a in (A(), A()):
        yield f(a, X), f(a, -X), a.v, a.lazy


@cached
def test_special_methods(jit):
    class Layers:
        def __init__(self, *items):
            self.items = list(items)

        def __len__(self):
            return len(self.items)

        def __iter__(self):
            yield from self.items

        def __call__(self, x):
            for item in self:
                x = item(x)
            return x * len(self)

    net = Layers(np.square, Layers(np.negative))
    f = jit(net)
    yield f(X)
    net.items[1].items.append(lambda x: x + 1)
    yield f(X)


@uncached
def test_objects_that_convert_to_arrays(jit):
    class Field:
        def __array__(self, dtype=None, copy=None):
            return self.values

    field, f = Field(), jit(lambda x, field: x * field + np.asarray(field))
    for field.values in (X, X * 2):
        yield f(X, field)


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
def test_closures_that_share_a_variable_only_later(jit):
    def make(n):
        def bump():
            nonlocal n
            n += 1

        return bump, lambda: n

    f = jit(lambda bump, get: (bump(), X * get()))
    yield f(make(1)[0], make(1)[1]), f(*make(1))


@cached
def test_enum_methods(jit, module):
    text = """
    import enum
    class Mode(enum.Enum):
        A = 1
        def gain(self): return K
        @property
        def bias(self): return B
    """
    m = module("m", text, K=1, B=1)
    f = jit(lambda x, mode: x * mode.gain() + mode.bias + mode.value)
    for m.K, m.B in ((1, 1), (2, 1), (2, 3)):
        yield f(X, m.Mode.A)


@cached
def test_classes_built_inside(jit, module):
    text = """
    class Scaler:
        def __init__(self, x):
            self.x = x * K if isinstance(x, np.ndarray) else None
        def get(self):
            import math
            return self.x + helper() + math.pi
    def helper(): return getattr(helper, "bias", 0)
    def f(x): return Scaler(x).get()
    """
    m = module("m", text, K=2)
    f = jit(m.f)
    yield f(X)
    m.K = 3
    yield f(X)
    m.helper.bias = 4
    yield f(X)
    m.Scaler.get = lambda self: -self.x
    yield f(X)


@uncached
def test_classes_that_reach_state_indirectly(jit, module):
    text = """
    import functools, settings as s
    import numpy.random as npr
    def g(x): return x * s.K
    h, universal = functools.partial(g), np.frompyfunc(g, 1, 1)
    class Imports:
        def get(self):
            from settings import K
            return K
    class Computes:
        def get(self): return getattr(s, "k".upper())
    class Partial:
        def get(self): return h(1)
    class Universal:
        def get(self): return universal(1)
    class Draws:
        def get(self): return npr.normal()
    class Meta(type):
        def __call__(cls): return Value(s.K)
    class Value:
        def __init__(self, k): self.k = k
        def get(self): return self.k
    class Made(metaclass=Meta): pass
    """
    settings = module("settings", K=1)
    m = module("m", text)
    np.random.seed(0)
    for kind in (m.Imports, m.Computes, m.Partial, m.Universal, m.Draws, m.Made):
        f = jit(lambda x, kind: x * kind().get())
        for settings.K in (2, 3):
            yield f(X, kind)


@uncached
def test_writes_to_classes(jit):
    class A:
        ran, time, made = False, 0.0, []

        def __init__(self):
            A.made.append(1)

    @jit
    def f(x):
        A.ran = True
        A()
        return x + 1

    @jit
    def g(x, dt):
        A.time += dt
        return x * A.time

    for i in range(3):
        A.ran, A.made[:] = False, []
        yield f(X), A.ran, A.made, g(X, i + 0.25), float(A.time)


@cached
def test_class_defined_inside(jit):
    k = 2.0

    @jit
    def f(x):
        class Local:
            gain = k

            def get(self):
                return x * self.gain + k

        return type(Local())().get()

    for k in (2.0, 3.0):  # noqa: B007
        yield f(X)


@uncached
def test_random_generators_clocks_and_environment(jit):
    rng, old = np.random.default_rng(0), np.random.RandomState(0)
    normal, counter = old.normal, iter(range(99))
    np.random.seed(0)
    random.seed(0)
    for function in (
        lambda x, s: x + rng.normal(0, s, x.shape),
        lambda x, s: x + normal() * s,
        lambda x, s: x + np.random.rand(4),
        lambda x, s: x * random.uniform(0, s),
        lambda x, s: x + next(counter),
        lambda x, s: x * (time.time() > 0) + len(os.environ.get("NO_SUCH_NAME", "")),
    ):
        f = jit(function)
        yield f(X, 1.0), f(X, 1.0), f(X, 2.0)


@uncached
def test_generators_that_write_arrays(jit):
    rng = np.random.default_rng(0)
    np.random.seed(0)

    @jit
    def f(x):
        y, local = x * 2, np.random.default_rng(rng)
        local.shuffle(y)
        np.random.shuffle(x)
        noise = rng.normal(x)
        noise += rng.permutation(y)
        return noise, rng.random(out=y) is y, y, local is rng, isinstance(rng, np.random.Generator)

    x = np.arange(12.0).reshape(6, 2)
    yield f(x), f(x), x


@uncached
def test_generators_made_inside(jit):
    @jit
    def f(x):
        y, rng = x * 2, np.random.Generator(np.random.PCG64(0))
        for source in (rng, np.random.RandomState(1), rng.spawn(2)[1], copy.deepcopy(rng)):
            source.shuffle(y)
        return y, type(rng) is np.random.Generator, isinstance(rng, np.random.Generator | None)

    yield f(np.arange(12.0).reshape(6, 2))


def test_a_shuffle_that_would_lose_rows_is_refused():
    class Sampler:
        def __init__(self):
            self.rng = np.random.default_rng(0)

    with pytest.raises(tf.UnsupportedError, match=r"(?s)cannot shuffle.*Sampler\(\).rng"):
        tf.jit(lambda x: Sampler().rng.shuffle(x), backend="cpu")(np.eye(3))


@uncached
def test_code_that_is_not_traced_gets_plain_numbers(jit):
    class Table(dict):
        __getattr__ = dict.__getitem__

    state = SimpleNamespace(calls=0, counts=Counter(), table=Table(w=np.ones(4)))

    @jit
    def f(x, k):
        state.calls += 1
        x += k
        state.counts["k"] += k
        return x * state.table.w, json.dumps(k), repr([x, x[0]])

    x = X.copy()
    for k in (1.5, 2.5, 3):
        yield f(x, k), state.counts, state.calls


@cached
def test_what_is_defined_after_the_first_call(jit):
    class Record(Pair):
        pass

    class A:
        pass

    @jit
    def f(record, a):
        try:
            return X * getattr(record, "k", 1) * (2 if a else 3) + late
        except NameError:
            return X

    record, a = Record(1, 2), A()
    yield f(record, a)
    late = 1
    yield f(record, a)
    record.k = 5
    yield f(record, a)
    A.__bool__ = lambda self: False
    yield f(record, a)


@cached
def test_repeating_a_list_in_place(jit):
    @jit
    def f(items, n):
        items *= n

    for n in (2, 3):
        items = [1]
        yield f(items, n), items


@uncached
def test_library_objects_with_state(jit):
    polynomial = np.poly1d([1.0, 2.0])
    f = jit(lambda x: x * polynomial(2.0))
    yield f(X)
    polynomial[0] = 5
    yield f(X)


@uncached
def test_array_shared_with_an_object_that_is_not_traced(jit):
    class Loader(dict):
        def refill(self):
            self["buffer"] += 1

        def total(self):
            return float(self["buffer"].sum())

    buffer = np.ones(4)
    loader = Loader(buffer=buffer[:])

    @jit
    def f(x):
        before = x * 2
        loader.refill()
        x *= 3
        return before + x + loader.total()

    yield f(buffer), f(buffer), buffer


@uncached
def test_memoised_helper(jit):
    @functools.lru_cache
    def twice(k):
        return k * 2

    f = jit(lambda j, x, k: x * twice(k) + j)
    g = jit(lambda k, j, x: x * twice(k) + j)
    yield f(10.0, X, 1.5), f(20.0, X, 1.5), g(1.5, 30.0, X), X * twice(1.5)


@cached
def test_context_managers(jit):
    state = SimpleNamespace(k=1)

    @contextlib.contextmanager
    def scaled(k):
        old, state.k = state.k, k
        yield
        state.k = old

    @jit
    def f(x, k):
        before = x * state.k
        with scaled(k), np.errstate(all="ignore"):
            return before + x * state.k

    yield f(X, 2), f(X, 3), state


@cached
def test_nested_jit_partials_and_lambdas(jit):
    k = 2

    @jit
    def inner(x, a=1, *, b=0):
        inner.calls += 1
        return x * k * a + b

    @jit
    def outer(x, g):
        local = jit(lambda y: y + x * k)
        return g(local(x)) + jit(functools.partial(inner, b=x))(x) + len(inner.__name__)

    inner.calls = 0
    for k in (2, 3):
        for g in (inner, functools.partial(inner, a=k, b=X), lambda x, k=k: x - k, math.prod):
            yield outer(X, g), inner.calls


@cached
def test_decorators_underneath(jit):
    def scaled(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs) * k

        return wrapper

    f = jit(scaled(lambda x, y=0: x + y))
    for k in (2, 3):  # noqa: B007
        yield f(X), f(X, y=X)


Pair = namedtuple("Pair", "a b")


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


@cached
def test_type_checks(jit):
    @jit
    def f(v):
        match v:
            case np.ndarray():
                matched = "array"
            case float():
                matched = "float"
            case _:
                matched = "other"
        kinds = (np.ndarray, float, int, np.floating, list, tuple, Frozen, str)
        return matched, [isinstance(v, k) for k in kinds], type(v), v.__class__, np.isscalar(v)

    for v in (X, np.array(1.0), 1.0, 1, True, np.float32(1), [X], Pair(1, 2), Frozen(X), None):
        yield f(v)
    yield jit(lambda x: (type(x.sum()), isinstance(x[0], float), callable(x)))(X)


@cached
def test_special_methods_of_numbers_and_arrays(jit):
    names = ("__index__", "__len__", "__iter__", "__array__", "__array_interface__", "shape")
    kinds = (SupportsIndex, Iterable, Sized, Hashable, tf.Array)

    @jit
    def f(v):
        present = [(hasattr(v, name), getattr(v, "__len__", None) is None) for name in names]
        return present, [isinstance(v, kind) for kind in kinds]

    yield f(1.5), f(2), f(np.float32(1)), f(X), jit(lambda x: f(x.sum()))(X)


@cached
def test_tables_keyed_by_id(jit):
    items = [X.copy(), SimpleNamespace(), []]
    table = {id(item): k for k, item in enumerate(items, 2)}
    f = jit(lambda item: X * table.get(id(item), 0))
    yield [f(item) for item in (*items, X, SimpleNamespace(), *items)]


@uncached
def test_views_of_buffers_and_settings_of_numpy(jit):
    buffer = bytearray(4)

    @jit
    def f(x):
        counts = np.frombuffer(buffer, np.uint8)
        counts += 1
        return x * counts

    g = jit(lambda x: x * np.get_printoptions()["precision"])
    for precision in (3, 4):
        with np.printoptions(precision=precision):
            yield f(X), bytes(buffer), g(X)


def test_trapping_floating_point_errors_is_refused():
    def f(x):
        with np.errstate(divide="raise"):
            return 1 / x

    with pytest.raises(tf.UnsupportedError, match="cannot trap"):
        tf.jit(f)(X)


@uncached
def test_single_dispatch(jit):
    @functools.singledispatch
    def g(x):
        return x + 1

    g.register(np.ndarray, lambda x: x * 5)
    yield jit(lambda x: g(x))(X)


@uncached
def test_reading_values(jit):
    @jit
    def f(x, tolerance):
        steps = 0
        while x.max() > tolerance:
            x, steps = x / 2, steps + 1
        return (x if x[0] > 0.1 else -x), steps, float(x.sum()), f"{x.min():.3f}"

    yield f(X, 1.0), f(X, 0.1), f(X * 9, 1.0)


def test_prints_on_every_call(capsys):
    def f(x, k):
        print("at", k, x * k, x.sum())
        return x

    outputs = []
    for function in (f, tf.jit(f, backend="reference")):
        for k in (1.5, 1.5, 2):
            function(X, k)
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "function",
    [lambda x: x + RNG.random(), lambda x: print(1), lambda x: x if x.sum() > 0 else -x],
)
def test_strict_refuses_fallbacks(function):
    with pytest.raises(tf.UnsupportedError, match="every call") as caught:
        tf.jit(function, strict=True)(X)
    assert caught.value.location.file == __file__


@pytest.mark.parametrize("function", [lambda x: lambda: x + 1, lambda x: (y for y in x)])
def test_code_that_would_run_after_the_trace_is_refused(function):
    with pytest.raises(tf.UnsupportedError, match="cannot leave"):
        tf.jit(function)(X)


def test_a_write_that_untraced_code_would_miss_is_refused():
    state = SimpleNamespace(k=1)
    read = functools.lru_cache(0)(lambda: state.k)

    @tf.jit(backend="cpu")
    def f(x):
        state.k = 2
        return x * read()

    with pytest.raises(tf.UnsupportedError, match="shares with code that is not traced"):
        f(X)


def test_captured_contents_are_inputs(backend, traces):
    weights, total = np.ones(4), np.zeros(4)

    @tf.jit(backend=backend)
    def f(x):
        total[...] += x * weights

    for weights[:] in (1, 2, 3):
        f(X)
    np.testing.assert_array_equal(total, 6 * X)
    assert traces == ["f"]


def test_kernels_stay_cached_when_traces_do_not():
    f = tf.jit(lambda x: x * RNG.random() + RNG.random(4), backend="cpu")
    f(X)
    before = tf.cache.stats().compiles
    assert len({f(X).tobytes() for _ in range(5)}) == 5
    assert tf.cache.stats().compiles == before
