"""Blocks that only some units run."""

import sys
from contextlib import ExitStack
from typing import Any

from tilefoundry._jit.dtypes import BOOL
from tilefoundry.mesh.units import Block, tracing
from tilefoundry.mesh.variables import Variables, keep_where_skipped, snapshots
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.registry import operation
from tilefoundry.tracing.conditions import Condition
from tilefoundry.tracing.integers import condition_of


@operation
def as_condition(value: Any) -> Condition:
    return condition_of(p.current_trace(), p.read(p.converted(value, BOOL)))


class when(Block):
    """`with tf.when(condition):` guards the stores in its block, and its assignments of arrays."""

    def __init__(self, condition: Any, /) -> None:
        self._condition = condition

    def _open(self, stack: ExitStack) -> None:
        trace, frame = tracing("tf.when"), sys._getframe(2)
        condition = as_condition(self._condition)
        if not condition.guard and condition.rest is None:
            return
        before, values = Variables(trace, frame, None), snapshots(trace)

        def close(failure: Any, *_: Any) -> None:
            if failure is None:
                keep_where_skipped(
                    condition, before, values, Variables(trace, frame, None), "tf.when"
                )

        stack.push(close)
        stack.enter_context(trace.inside(trace.scope, condition))
