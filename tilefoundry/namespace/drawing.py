"""A draw from a random generator is a step that later calls repeat, and that can be taken back."""

import pickle
from functools import partial
from typing import Any

import numpy as np

from tilefoundry._jit import dtypes
from tilefoundry.array import DISPATCH, Array
from tilefoundry.interop.of_numpy import NUMPY
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.repeating import is_inert, leaves
from tilefoundry.tracing import pace
from tilefoundry.tracing.scalars import Scalar, concrete, pinned
from tilefoundry.tracing.trace import Trace
from tilefoundry.tracing.undo import Undo

_NOT_DRAWS = ("shuffle", "spawn", "seed", "get_state", "set_state")


def _state(generator: Any) -> Any:
    is_legacy = type(generator) is np.random.RandomState  # which also holds a spare normal
    return generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state


def _rewind(generator: Any, before: Any, after: Any) -> None:
    # If another thread has drawn since, going back would give out its numbers twice.
    if pickle.dumps(_state(generator)) != pickle.dumps(after):
        return
    if type(generator) is np.random.RandomState:
        generator.set_state(before)
    else:
        generator.bit_generator.state = before


def _draw(method: str, names: tuple[str, ...], undo: Undo, generator: Any, *values: Any) -> Any:
    count, before = len(values) - len(names), _state(generator)
    try:
        named = dict(zip(names, values[count:], strict=True))
        return getattr(generator, method)(*values[:count], **named)
    finally:
        undo.rewinds.append(partial(_rewind, generator, before, _state(generator)))


def _may_repeat(trace: Trace, method: str, values: tuple[Any, ...]) -> bool:
    trace.retreats.insist()
    if trace.uncached_because or trace.options.strict or method in _NOT_DRAWS:
        return False
    trace.retreats.unroll("it draws random numbers")
    is_free = not (trace.scope or trace.conditions) and trace.home()[1] is None
    return is_free and all(is_inert(x) or type(x) is Scalar for x in leaves(values))


def repeated_draw(
    trace: Trace, generator: Any, source: str, method: str, args: Any, kwargs: Any
) -> Any:
    """`NotImplemented`, with the generator as it was, if a later call would need a trace."""
    guards, values = trace.guards, (*args, *kwargs.values())
    if not _may_repeat(trace, method, values):
        return NotImplemented
    # A float shapes nothing, so it may change from call to call.
    values = tuple(x if isinstance(concrete(x), float) else pinned(x) for x in values)
    step = partial(_draw, method, tuple(kwargs))
    own = Undo()
    try:
        result = step(own, generator, *map(concrete, values))
    except Exception:
        result = None
    is_array = type(result) is np.ndarray and result.size and result.dtype in dtypes.SHORT_NAME
    # Single integers, and single numbers in a loop, choose among too many paths to keep.
    is_in_loop = pace.in_a_loop()
    if not (is_array or (isinstance(result, float) and not is_in_loop)):
        own.restore()
        trace.retreats.before_random_path()
        return NotImplemented
    trace.undo.rewinds += own.rewinds
    trace.pace.count_work(np.size(result))
    if is_in_loop:  # or else the draws of all trips would be held at once
        trace.pause("draws random numbers")
    else:
        trace.retreats.before_piece()
    if trace.uncached_because:
        return DISPATCH["function"](np.copy, result) if is_array else result
    sources = (x._source if type(x) is Scalar else guards.names.name(x) for x in values)
    drawn = guards.step((), guards.call(step, "undo", source, *sources), result)
    # The guards on the arguments settle the form of the result.
    if not is_array:
        guards.know_type(drawn, result)
        return trace.number(drawn, result)
    array = Array._traced(trace, *trace.own(result, NUMPY, drawn, is_fresh=True))
    guards.forget([drawn])
    # Whatever the function hands out is to be of its own library.
    return array if trace.home()[0] is NUMPY else p.cast(array, array.dtype)


DISPATCH["draw"] = repeated_draw
