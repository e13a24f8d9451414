"""Constants and conversions, and operations on numbers whose types vary at run time."""

import struct
import warnings
from collections.abc import Callable, Iterable
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from tilefoundry.elements.code import FALSE, TRUE, Code, Untranslatable, literal
from tilefoundry.elements.values import PYTHON, Case, Scalar, Value, family, machine, size


def constant(c: Code, kind: type, value: Any) -> str:
    name = machine(kind)
    if name == "c128":
        return c.pair(constant(c, float, value.real), constant(c, float, value.imag))
    if family(kind) == "f":
        (bits,) = struct.unpack("q", struct.pack("d", value))
        return cast(c, Case(float, c.bitcast(bits, "f64")), kind)
    if name == "i1":
        return str(bool(value))
    return str((int(value) + 2**63) % 2**64 - 2**63) if name == "i64" else c.trunc(int(value), name)


def choose(c: Code, cases: Iterable[Case]) -> str:
    """The text of the case that holds, among cases of one machine type."""
    first, *rest = cases
    text = first.text
    for case in rest:
        text = c.pick(case.when, case.text, text)
    return text


def merged(c: Code, cases: Iterable[Case]) -> Scalar:
    groups: dict[type, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.kind, []).append(case)
    varies = len(groups) > 1
    return Scalar(
        tuple(
            Case(kind, choose(c, group), c.any(*(x.when for x in group)) if varies else TRUE)
            for kind, group in groups.items()
        )
    )


def numeric(value: Value) -> Scalar:
    if not isinstance(value, Scalar):
        raise Untranslatable("something else where a number is needed")
    return value


def spread(c: Code, operation: Callable[..., Case], *operands: Value) -> Scalar:
    """Computes every combination of cases. Nothing traps, and only the true one is checked."""
    outer, results, refusal = c.when, [], Untranslatable()
    for cases in product(*(numeric(operand).cases for operand in operands)):
        when = c.all(*(case.when for case in cases))
        c.when = c.all(outer, when)
        try:
            results.append(operation(*cases)._replace(when=when))
        except Untranslatable as error:
            refusal = error
            c.check(FALSE)
        finally:
            c.when = outer
    if not results:
        raise refusal
    return merged(c, results)


def either(c: Code, condition: str, a: Value, b: Value) -> Scalar:
    sides = (condition, numeric(a)), (c.no(condition), numeric(b))
    return merged(c, [x._replace(when=c.all(on, x.when)) for on, s in sides for x in s.cases])


def truth(c: Code, value: Value) -> str:
    return spread(c, lambda x: Case(bool, cast(c, x, bool)), value).cases[0].text


def integer(c: Code, value: Value) -> str:
    """As an index or a bound. A bool is refused, because as an index it is a mask."""

    def index(x: Case) -> Case:
        if family(x.kind) not in "iu":
            raise Untranslatable("an index that is not an integer")
        return Case(int, exact(c, x, int))

    return spread(c, index, value).cases[0].text


def static(c: Code, value: Value) -> int:
    if (number := literal(integer(c, value))) is None:
        raise Untranslatable("an axis that is not a literal")
    return number


def widened(c: Code, x: Case, name: str = "i128") -> str:
    if machine(x.kind) == name:
        return x.text
    return (c.sext if family(x.kind) == "i" else c.zext)(x.text, name)


def cast(c: Code, x: Case, kind: type) -> str:
    """As `astype`. A float that no integer of that type can hold ends the run."""
    old, new, name = family(x.kind), family(kind), machine(kind)
    if machine(x.kind) == name:
        return x.text
    if old == "c":
        raise Untranslatable("a cast of a complex number")
    if new == "c":
        return c.pair(cast(c, x, float), constant(c, float, 0))
    if new == "b":
        return c.no((c.feq if old == "f" else c.eq)(x.text, constant(c, x.kind, 0)))
    if new == "f":
        if old == "f":
            return (c.fpext if size(kind) == 8 else c.fptrunc)(x.text, name)
        if x.kind is int and size(kind) == 4:  # NumPy rounds twice
            return c.fptrunc(c.sitofp(x.text, "f64"), name)
        return (c.sitofp if old == "i" else c.uitofp)(x.text, name)
    if old == "f":
        wide, info = cast(c, x, float), np.iinfo(kind)
        low, high = (constant(c, float, end) for end in (info.min - 1, info.max + 1))
        c.check(c.all(c.flt(low, wide), c.flt(wide, high)))
        return c.saturated(repr("s" if new == "i" else "u"), wide, name)
    return c.trunc(x.text, name) if size(kind) < size(x.kind) else widened(c, x, name)


def exact(c: Code, x: Case, kind: type) -> str:
    """As `cast`, but an integer that would wrap ends the run."""
    text = cast(c, x, kind)
    if family(x.kind) in "iu" and family(kind) in "iu" and not np.can_cast(x.kind, kind):
        c.check(c.eq(widened(c, x), widened(c, Case(kind, text))))
    return text


def converted(c: Code, x: Case, kind: type) -> str:
    """As an operand of a ufunc or a scalar type, which refuse a Python integer out of range."""
    return (exact if x.kind in PYTHON else cast)(c, x, kind)


def stored(c: Code, x: Case, kind: type) -> str:
    """As in `a[i] = x`."""
    return (cast if _store_wraps(x.kind, kind) else exact)(c, x, kind)


@cache
def _store_wraps(source: type, target: type) -> bool:
    if source in PYTHON or family(source) not in "iu":
        return False
    try:
        with warnings.catch_warnings(action="error"):
            for end in (np.iinfo(source).min, np.iinfo(source).max):
                np.empty(1, target)[0] = source(end)
    except (OverflowError, Warning):
        return False
    return True
