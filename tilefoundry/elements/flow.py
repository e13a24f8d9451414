"""Branches and loops, and how the types of variables pass through them."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from tilefoundry.elements.code import FALSE, TRUE, Code
from tilefoundry.elements.values import Value
from tilefoundry.elements.variables import Dead, State, Variables, join

_WORK_BETWEEN_SIGNALS = 1 << 22


@dataclass
class Exit:
    """The end of a block, and the states in which runs get there."""

    line: str
    states: list[State] = field(default_factory=list)


class Flow:
    def __init__(self, heads: dict[Hashable, State]) -> None:
        self.c = Code()
        self.variables = Variables(self.c)
        self.heads = heads  # the state at each loop's head, which grows from pass to pass
        self.has_grown = False

    def leave(self, exit: Exit) -> None:
        exit.states.append(dict(self.variables.state))
        self.c.line(exit.line)
        raise Dead

    def _resume(self, states: list[State]) -> None:
        if not states:
            raise Dead
        self.variables.state = join(states)

    @contextmanager
    def block(self) -> Iterator[Exit]:
        with self.c.label() as line:
            exit = Exit(line)
            with suppress(Dead):
                yield exit
                exit.states.append(self.variables.state)
        self._resume(exit.states)

    def fork(self, condition: str, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        if condition in (TRUE, FALSE):
            return (then if condition == TRUE else otherwise)()
        before, after = self.variables.state, []
        for header, branch in ((f"if {condition}", then), ("else", otherwise)):
            self.variables.state = dict(before)
            with self.c.block(header), suppress(Dead):
                branch()
                after.append(self.variables.state)
        self._resume(after)

    def when(self, condition: str, then: Callable[[], None]) -> None:
        self.fork(condition, then, lambda: None)

    def choice(
        self, condition: str, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        if condition in (TRUE, FALSE):
            return (then if condition == TRUE else otherwise)()
        key, write = object(), self.variables.write
        self.fork(condition, lambda: write(key, then()), lambda: write(key, otherwise()))
        return self.variables.take(key)

    def loop(self, key: Hashable, trip: Callable[[Exit], None], work: int, polls: bool) -> None:
        """Repeats `trip`, whose exit starts the next one, until it leaves an outer block."""
        c = self.c
        head = join([self.variables.state, *([self.heads[key]] if key in self.heads else [])])
        self.variables.state = dict(head)
        with c.block("while True"), suppress(Dead):
            c.line(f"v_work = add(v_work, {work})")
            if polls:
                with c.block("if rarely(slt(v_poll, v_work))"):
                    c.line(f"v_poll = add(v_work, {_WORK_BETWEEN_SIGNALS})")
                    c.check(c.let("eq(sext(external('PyErr_CheckSignals', i32), i64), 0)"))
            with self.block() as again:
                trip(again)
            self.heads[key] = join([head, self.variables.state])
            self.has_grown |= self.heads[key] != head
        raise Dead
