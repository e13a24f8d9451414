"""Attributes, methods and classes are guarded when read, and written on every call."""

import contextlib
import functools
from types import SimpleNamespace

import numpy as np

from tests.tracing.stories import Pair, X, cached, uncached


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
