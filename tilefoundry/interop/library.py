"""What tilefoundry needs from an array library."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilefoundry._jit.codegen import Namespace
from tilefoundry._jit.dtypes import PARTS, DType, Shape
from tilefoundry._jit.errors import BadTypeError


@dataclass(frozen=True)
class Described:
    """Strides count elements. `gpu` is None for host memory."""

    address: int
    shape: Shape
    strides: tuple[int, ...]
    dtype: DType
    gpu: int | None
    writeable: bool = True


class Library(ABC):
    """Methods that return text give Python expressions for a launcher, about the array `source`."""

    has_negative_strides = True

    @abstractmethod
    def describe(self, array: Any) -> Described: ...

    @abstractmethod
    def guard(self, source: str, array: Any, names: Namespace) -> str:
        """True if the description, apart from the address, is that of `array`."""

    @abstractmethod
    def address(self, source: str, names: Namespace) -> str: ...

    @abstractmethod
    def empty(self, shape: Shape, dtype: DType, gpu: int | None, names: Namespace) -> str: ...

    @abstractmethod
    def view(
        self, base: Any, shape: Shape, strides: Sequence[int], offset: int, writeable: bool
    ) -> Any:
        """An array over the memory of `base`, starting `offset` elements after it."""

    def stream(self, gpu: int, names: Namespace) -> str:
        return "0"

    def current_stream(self, gpu: int) -> int:
        names = Namespace()
        return int(names.function((), [f"return {self.stream(gpu, names)}"])())

    def scalar(self, source: str) -> str:
        """A zero-dimensional result in the place where NumPy gives a scalar."""
        return source

    def part(self, source: str, which: int, names: Namespace) -> str:
        """A view of the real (0) or the imaginary (1) parts."""
        return f"{source}.{PARTS[which]}"

    def after_write(self, source: str, names: Namespace) -> list[str]:
        return []


def refuse_subclass(array: Any) -> BadTypeError:
    return BadTypeError(
        f"{type(array).__name__} has its own meaning, so it cannot be treated as a plain array",
        "Pass plain arrays, such as a masked array's data and its mask.",
    )
