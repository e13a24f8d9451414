"""Vector idioms that llvmlite's builder lacks."""

from collections.abc import Iterable, Sequence
from typing import Any

from llvmlite import ir as ll
from numba.core import cgutils

from tilefoundry._jit.dtypes import BOOL, F32, F64, DType

I8, I16, I32, I64 = (ll.IntType(bits) for bits in (8, 16, 32, 64))


def element_type(dtype: DType) -> Any:
    """Floats of 8 and 16 bits are held as their bits."""
    if dtype in (F32, F64):
        return ll.FloatType() if dtype == F32 else ll.DoubleType()
    return ll.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)


class Vectors:
    def __init__(self, builder: Any) -> None:
        self.b = builder

    @staticmethod
    def numbers(values: Iterable[float], element: Any) -> Any:
        constants = [element(value) for value in values]
        return ll.Constant(ll.VectorType(element, len(constants)), constants)

    @staticmethod
    def suffix(vector: Any) -> str:
        return f"v{vector.count}{vector.element.intrinsic_name}"

    def of(self, scalars: Sequence[Any]) -> Any:
        vector = ll.VectorType(scalars[0].type, len(scalars))(ll.Undefined)
        for lane, scalar in enumerate(scalars):
            vector = self.b.insert_element(vector, scalar, I32(lane))
        return vector

    def splat(self, scalar: Any, lanes: int) -> Any:
        single = self.of([scalar])
        return self.b.shuffle_vector(single, single, self.numbers([0] * lanes, I32))

    def any(self, mask: Any) -> Any:
        bits = self.b.bitcast(mask, ll.IntType(mask.type.count))
        return self.b.icmp_unsigned("!=", bits, bits.type(0))

    def call(self, name: str, result: Any, arguments: Sequence[Any]) -> Any:
        signature = ll.FunctionType(result, [argument.type for argument in arguments])
        return self.b.call(
            cgutils.get_or_insert_function(self.b.module, signature, name), arguments
        )

    def by_lane(self, name: str, operands: Sequence[Any]) -> Any:
        vector = operands[0].type
        lanes = ([self.b.extract_element(x, I32(k)) for x in operands] for k in range(vector.count))
        return self.of([self.call(name, vector.element, arguments) for arguments in lanes])

    def _masked(
        self, adjacent: str, scattered: str, pointers: Sequence[Any], vector: Any
    ) -> tuple[str, Any]:
        if pointers[0].type.pointee == vector:
            return f"llvm.masked.{adjacent}.{self.suffix(vector)}.p0", pointers[0]
        return f"llvm.masked.{scattered}.{self.suffix(vector)}.v{vector.count}p0", self.of(pointers)

    def masked_load(self, pointers: Sequence[Any], mask: Any, vector: Any) -> Any:
        name, where = self._masked("load", "gather", pointers, vector)
        return self.call(name, vector, [where, I32(1), mask, vector(None)])

    def _opaque(self, mask: Any) -> Any:
        """LLVM turns a truncating store whose mask it knows to be one lane into a wider store."""
        bits = ll.IntType(mask.type.count)
        word = self.b.zext(self.b.bitcast(mask, bits), I64)
        word = self.b.asm(ll.FunctionType(I64, [I64]), "", "=r,0", [word], side_effect=False)
        return self.b.bitcast(self.b.trunc(word, bits), mask.type)

    def masked_store(self, value: Any, pointers: Sequence[Any], mask: Any) -> None:
        name, where = self._masked("store", "scatter", pointers, value.type)
        if isinstance(value.type.element, ll.IntType):
            mask = self._opaque(mask)
        self.call(name, ll.VoidType(), [value, where, I32(1), mask])
