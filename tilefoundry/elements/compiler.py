"""Compiles the generated Python with numba, into an object file that can be loaded without it.

Its types are already exact, so it is lowered as it stands. numba's own inference would widen them.
"""

import ast
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from llvmlite import ir as ll
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tilefoundry._jit.backends.cpu.llvm import I8, I32, I64

_SIGNATURE = types.int64(types.voidptr, types.voidptr)
_POINTER = I8.as_pointer()
_TYPES = {f"i{bits}": ll.IntType(bits) for bits in (1, 8, 16, 32, 64, 128)} | {
    "f32": ll.FloatType(),
    "f64": ll.DoubleType(),
    "c128": ll.VectorType(ll.DoubleType(), 2),
    "ptr": _POINTER,
    "void": ll.VoidType(),
}
_INTRINSICS = ("sqrt", "floor", "ceil", "trunc", "rint", "fabs", "copysign")


class _Function:
    """Lowers one `def`. An operation that it does not define is a method of LLVM's builder."""

    def __init__(self, module: Any, node: ast.FunctionDef, defined: dict[str, Any]) -> None:
        *parameters, result = (
            _TYPES[ast.unparse(part or node)]
            for part in (*(argument.annotation for argument in node.args.args), node.returns)
        )
        function = ll.Function(module, ll.FunctionType(result, parameters), f"elements.{node.name}")
        function.linkage = "internal"
        self.b = b = ll.IRBuilder(function.append_basic_block())
        self.names = _TYPES | dict(zip((a.arg for a in node.args.args), function.args, strict=True))
        self.labels: dict[int, Any] = {}
        self.operations: dict[str, Callable[..., Any]] = {
            **{name: partial(self.call, callee) for name, callee in defined.items()},
            **{name: partial(self.intrinsic, name) for name in _INTRINSICS},
            "eq": partial(b.icmp_signed, "=="),
            "feq": partial(b.fcmp_ordered, "=="),
            **{
                prefix + name: partial(compare, sign)
                for prefix, compare in zip(
                    "suf", (b.icmp_signed, b.icmp_unsigned, b.fcmp_ordered), strict=True
                )
                for name, sign in (("lt", "<"), ("le", "<="))
            },
            "advance": partial(b.add, flags=["nsw"]),
            "accumulate": partial(b.fadd, flags=["reassoc"]),
            "field": lambda both, n: b.extract_value(both, int(n)),
            "real": lambda z: b.extract_element(z, I32(0)),
            "imag": lambda z: b.extract_element(z, I32(1)),
            "zero": lambda kind: ll.Constant(kind, None),
            "at": lambda pointer, offset: b.gep(pointer, [offset]),
            "load": lambda pointer, kind: b.load(b.bitcast(pointer, kind.as_pointer()), align=1),
            "store": lambda pointer, x: b.store(x, b.bitcast(pointer, x.type.as_pointer()), 1),
            "libm": lambda name, *x: self.external(name, x[0].type, *x),
        }
        defined[node.name] = function
        self.block(node.body)
        b.unreachable()

    def block(self, statements: list[ast.stmt]) -> None:
        b = self.b
        for statement in statements:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    self.assign(name, self.value(value))
                case ast.Expr(value):
                    self.value(value)
                case ast.If(test, body, orelse):
                    with b.if_else(self.value(test)) as branches:
                        for branch, part in zip(branches, (body, orelse), strict=True):
                            with branch:
                                self.block(part)
                case ast.While(_, body):
                    head = b.append_basic_block()
                    self.jump(head, head)
                    self.block(body)
                    self.jump(head)
                case ast.With([ast.withitem(ast.Call(_, [number]))], body):
                    end = self.labels[ast.literal_eval(number)] = b.append_basic_block()
                    self.block(body)
                    self.jump(end, end)
                case ast.Return(ast.expr() as value):
                    b.ret(self.value(value))
                    b.position_at_end(b.append_basic_block())

    def jump(self, target: Any, then: Any = None) -> None:
        self.b.branch(target)
        self.b.position_at_end(then or self.b.append_basic_block())

    def assign(self, name: str, value: Any) -> None:
        if not name.startswith("v"):
            self.names[name] = value
            return
        if name not in self.names:
            with self.b.goto_entry_block():
                self.names[name] = self.b.alloca(value.type)
        self.b.store(value, self.names[name])

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                found = self.names[name]
                return self.b.load(found) if isinstance(found, ll.AllocaInstr) else found
            case ast.Call(ast.Name(name), operands):
                operation = self.operations.get(name) or getattr(self, name, None)
                return (operation or getattr(self.b, name))(*map(self.value, operands))
        constant = ast.literal_eval(node)
        if isinstance(constant, str):
            return constant
        return _TYPES["i1" if isinstance(constant, bool) else "i64"](int(constant))

    def call(self, callee: Any, *operands: Any) -> Any:
        return self.b.call(callee, operands)

    def external(self, name: str, result: Any, *operands: Any) -> Any:
        signature = ll.FunctionType(result, [operand.type for operand in operands])
        return self.call(cgutils.get_or_insert_function(self.b.module, signature, name), *operands)

    def intrinsic(self, name: str, *operands: Any) -> Any:
        kind = operands[0].type
        if isinstance(kind, ll.IntType):
            return self.b.trunc(*operands)
        return self.external(f"llvm.{name}.{kind.intrinsic_name}", kind, *operands)

    def pair(self, real: Any, imag: Any) -> Any:
        half = self.b.insert_element(_TYPES["c128"](ll.Undefined), real, I32(0))
        return self.b.insert_element(half, imag, I32(1))

    def saturated(self, sign: str, x: Any, kind: Any) -> Any:
        return self.external(f"llvm.fpto{sign}i.sat.{kind.intrinsic_name}.f64", kind, x)

    def rarely(self, condition: Any) -> Any:
        return self.external("llvm.expect.i1", condition.type, condition, condition.type(0))

    def leave(self, label: Any) -> None:
        self.jump(self.labels[label.constant])

    def check(self, holds: Any, status: Any) -> None:
        with self.b.if_then(self.b.not_(holds), likely=False):
            self.assign("v_status", status)
            self.b.branch(self.labels[0])

    def position(self, index: Any, extent: Any, status: Any) -> Any:
        """An index in bounds. A branch keeps negative ones out of the usual path's arithmetic."""
        b, usual = self.b, self.b.block
        with b.if_then(b.icmp_unsigned(">=", index, extent), likely=False):
            wrapped = b.add(index, extent)
            self.check(b.icmp_unsigned("<", wrapped, extent), status)
            rare = b.block
        result = b.phi(I64)
        result.add_incoming(index, usual)
        result.add_incoming(wrapped, rare)
        return result


def compile_object(text: str) -> bytes:
    """The symbol of the last function in `text`, a zero byte, and the object file."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        defined: dict[str, Any] = {}
        for node in ast.parse(text).body:
            assert isinstance(node, ast.FunctionDef)
            _Function(builder.module, node, defined)
        return builder.call(defined.popitem()[1], arguments)

    def typer(context: Any, inputs: Any, outputs: Any) -> Any:
        return _SIGNATURE, generate

    body = intrinsic(typer)

    def entry(inputs: int, outputs: int) -> Any:
        return body(inputs, outputs)

    function = numba.cfunc(_SIGNATURE, error_model="numpy")(entry)
    _, _, (code, _) = function._library.serialize_using_object_code()
    return bytes(function.native_name.encode() + b"\0" + code)
