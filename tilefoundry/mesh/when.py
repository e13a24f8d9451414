"""Blocks that only some units run."""

from contextlib import ExitStack
from typing import Any

from tilefoundry._jit.dtypes import BOOL
from tilefoundry.mesh.skipping import guard_statement
from tilefoundry.mesh.units import Block, tracing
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
        trace = tracing("tf.when")
        condition = as_condition(self._condition)
        if condition.guard or condition.rest is not None:
            guard_statement(stack, trace, condition, "tf.when")
