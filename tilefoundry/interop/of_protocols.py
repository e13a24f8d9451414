"""Objects that offer only DLPack or `__cuda_array_interface__`. Their results are `tf.Array`s."""

from dataclasses import replace
from typing import Any, NamedTuple

from tilefoundry.array import Array, Tilefoundry
from tilefoundry.interop import cuda_interface, dlpack
from tilefoundry.interop.library import Described
from tilefoundry.interop.owned import Owned
from tilefoundry.tracing.guards import Guards


class _Loan(NamedTuple):
    lender: Any
    owner: Any


class Protocols(Tilefoundry):
    """Each call borrows the object's memory as a `tf.Array`, and holds it until the call ends."""

    def imported(self, array: Any) -> Owned:
        has_dlpack = hasattr(type(array), "__dlpack__")
        return (dlpack if has_dlpack else cuda_interface).imported(array)  # type: ignore[no-any-return]

    def borrow(self, array: Any) -> Array:
        owned = self.imported(array)
        return Array._over(replace(owned, owner=_Loan(array, owned.owner)))

    def borrowed(self, source: str, array: Any, guards: Guards) -> tuple[str, Any]:
        if type(array) is Array:  # the result of an earlier piece of the call
            return source, array
        guards.require_type(source, array)
        ours = self.borrow(array)
        return guards.bind(guards.call(self.borrow, source), ours), ours

    def original(self, array: Any) -> Any:
        return array._owner.lender if type(array._owner) is _Loan else array

    def describe(self, array: Any) -> Described:
        return super().describe(array if type(array) is Array else self.borrow(array))


PROTOCOLS = Protocols()
