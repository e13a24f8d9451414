"""What a block that only some units run leaves in the variables of the others."""

import sys
from collections.abc import Hashable
from contextlib import ExitStack
from types import FrameType
from typing import Any

from tilefoundry._jit.errors import UnsupportedError, user_location
from tilefoundry._jit.graph import build
from tilefoundry._jit.graph.node import Node
from tilefoundry.array import Array
from tilefoundry.mesh.variables import Variables
from tilefoundry.namespace import primitives as p
from tilefoundry.namespace.registry import operation
from tilefoundry.tracing.bytecode import Body, skipped_by_exit, with_body
from tilefoundry.tracing.conditions import Condition
from tilefoundry.tracing.memory import Memory, snapshot
from tilefoundry.tracing.trace import Trace

_ONLY_ENDS = {"LOAD_CONST", "PRECALL", "CALL", "RETURN_VALUE", "RETURN_CONST"}


def spoil(array: Array, path: str, block: str) -> None:
    """Any later use of `array` is an error."""
    array._memory = Memory(array._memory.value)
    array._memory.refusal = UnsupportedError(
        f"{path!r} was assigned in {block}, and cannot keep its old value for the other units",
        "Give it a new array of the same shape and dtype, such as a copy, "
        "or store into it with x[...] = values.",
    )


@operation
def _snapshots(trace: Trace) -> dict[int, Node]:
    return {number: snapshot(value) for number, value in trace.contents().items()}


class Skippable:
    """Made as the block starts. Python runs it once, whatever the `condition`."""

    def __init__(
        self, trace: Trace, frame: FrameType, body: Body, condition: Condition, name: str
    ) -> None:
        self._trace, self._frame, self._names = trace, frame, body.names - body.temporaries
        self._condition, self._name, self._location = condition, name, user_location()
        self._before, self._values = Variables(trace, frame, self._names), _snapshots(trace)
        self._stood_for = {memory.number: memory.stands_for for memory in trace.doubles}

    def left_early(self) -> UnsupportedError:
        return UnsupportedError(
            f"`break`, `continue`, `return` or an exception leaves {self._name}, "
            "which the other units would follow",
            "Guard the code that is to be skipped with tf.when instead.",
            self._location,
        )

    def close(self) -> None:
        before, after = self._before, Variables(self._trace, self._frame, self._names)
        known = before.plain.keys() | before.arrays.keys()
        changed = [
            path
            for path in after.plain
            if path in known and before.plain.get(path) != after.plain[path]
        ]
        for path in [*changed, *sorted(after.written - known)]:
            if after.plain.get(path) != "refused":
                raise UnsupportedError(
                    f"{path!r} changes in {self._name}, or cannot be inspected; "
                    "only an array can differ by unit",
                    "Keep it in an array, such as np.zeros((), int), and store into that.",
                    self._location,
                )
        self._keep_old_values(after)

    @operation
    def _keep_old_values(self, after: Variables) -> None:
        before, values, condition = self._before, self._values, self._condition
        live, kept = self._trace.memories(), dict[int, Hashable]()
        for path, reference in after.objects.items():
            new, old, array = after.arrays[path], before.arrays.get(path), reference()
            start = f"{path}'s start"
            same = new == old and before.arrays.get(start) == after.arrays.get(start)
            if array is None or same or (old is None and path not in before.plain):
                continue
            memory, shape = live[new.memory], new.geometry.shape
            is_own = new.memory not in values and new.geometry.covers(memory.size)
            fits = (
                (old.dtype, old.geometry.shape) == (new.dtype, shape)
                if old
                else path in before.numbers
            )
            was = old or before.plain[path]
            is_scalar = condition.rest is None or condition.rest.shape in ((), shape)
            if (
                not (is_own and fits and is_scalar)
                or start in before.arrays
                or kept.get(new.memory, was) != was
            ):
                spoil(array, path, self._name)
            elif new.memory not in kept:
                kept[new.memory] = was
                previous = (
                    build.at_addresses(values[old.memory], shape, old.geometry.address)
                    if old
                    else build.broadcast(
                        p.read(p.converted(before.numbers[path], new.dtype)), shape
                    )
                )
                chosen = build.where(
                    build.all_of(condition.nodes(shape)), memory.read(new.geometry), previous
                )
                order = sorted(range(len(shape)), key=lambda axis: -new.geometry.strides[axis])
                memory.value = build.transpose(chosen, order)
                if old and not old.is_scalar:
                    self._note_double(memory, old.memory, path)

    def _note_double(self, memory: Memory, old: int, path: str) -> None:
        memory.stands_for = {old, *self._stood_for.get(old, ())}
        memory.if_either_is_written = UnsupportedError(
            f"{path!r} was assigned in {self._name}, so for some units it shares memory "
            "with its old array, and one of them is written",
            "Start it as a copy.",
        )
        self._trace.doubles.add(memory)


def guard_statement(stack: ExitStack, trace: Trace, condition: Condition, name: str) -> None:
    """Puts the `with` statement that is entering a `Block` under `condition`."""
    frame = sys._getframe(3)
    if (body := with_body(frame)) is None:
        raise UnsupportedError(f"{name} needs a plain `with` statement, outside any generator")
    block, entered = Skippable(trace, frame, body, condition, name), frame.f_lasti

    def close(failure: Any, *_: Any) -> None:
        if failure is not None:
            trace.refusal = block.left_early()  # in case the exception is caught
            return
        skipped = skipped_by_exit(frame, entered)
        # Participants may return their result, if the other units have nothing left to do.
        if skipped and (name == "tf.when" or not _ONLY_ENDS.issuperset(skipped)):
            raise block.left_early()
        block.close()

    stack.push(close)
    stack.enter_context(trace.inside(trace.scope, condition))
