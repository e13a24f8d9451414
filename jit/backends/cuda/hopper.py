"""PTX for tensor cores, bulk copies and their barriers, as small C++ functions."""

from tilefoundry._jit.dtypes import SHORT_NAME
from tilefoundry._jit.kernel import ir
from tilefoundry._jit.layouts.mesh import WARPGROUP

_REGISTER_FILE = 1 << 16
_PRODUCER_REGISTERS = 24
_MOST_REGISTERS = 240

PRELUDE = r"""
#define ASM(...) asm volatile(__VA_ARGS__)
INLINE u32 shared_address(const void* p) { return (u32)__cvta_generic_to_shared(p); }
template <int Bytes, class T> INLINE T* swizzled(T* tile, i32 element) {
  const u32 at = element * sizeof(T);
  return (T*)((u8*)tile + (at ^ (at >> 3 & (Bytes - 16))));
}
// Distances count 16-byte pieces. The start is in the low word, so the high one is a constant.
template <int Bytes, int Panel> INLINE u64 descriptor(const void* tile, u32 piece) {
  const u32 low = (shared_address(tile) >> 4 & 0x3fff) + (Panel << 16) + piece;
  const u32 high = Bytes / 2 | (Bytes == 128 ? 1u : Bytes == 64 ? 2u : 3u) << 30;
  u64 both; asm("mov.b64 %0, {%1, %2};" : "=l"(both) : "r"(low), "r"(high)); return both;
}
INLINE void pin(f32& x) { ASM("" : "+f"(x) :: "memory"); }
INLINE void pin(f16& x) { ASM("" : "+h"(x) :: "memory"); }

struct alignas(64) TensorMap { u64 opaque[16]; };
INLINE void init_barrier(u64* barrier, u32 arrivals) {
  ASM("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(shared_address(barrier)), "r"(arrivals));
}
INLINE void await(u64* barrier, u32 phase) {
  ASM("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
      "@!done bra again; }" :: "r"(shared_address(barrier)), "r"(phase) : "memory");
}
INLINE void expect(u64* barrier, u32 bytes) {
  ASM("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
      :: "r"(shared_address(barrier)), "r"(bytes) : "memory");
}
// Each warp arrives once in every CTA of the cluster.
template <int Cluster> INLINE void release(u64* barrier) {
  const u32 lane = threadIdx.x % 32, at = shared_address(barrier);
  __syncwarp();
  if (lane >= Cluster) return;
  if constexpr (Cluster == 1) ASM("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(at) : "memory");
  else ASM("{ .reg .b32 at; mapa.shared::cluster.u32 at, %0, %1;"
           "mbarrier.arrive.shared::cluster.b64 _, [at]; }" :: "r"(at), "r"(lane) : "memory");
}
// Barriers 0 and 1 are the CTA's and the consumers'. The next are one for each warpgroup.
template <int Groups> INLINE void take_turn() {
  ASM("bar.sync %0, 256;" :: "r"(2 + threadIdx.x / 128) : "memory");
}
template <int Groups> INLINE void pass_turn() {
  ASM("bar.arrive %0, 256;" :: "r"(2 + (threadIdx.x / 128 + 1) % Groups) : "memory");
}
INLINE void cluster_barrier() { ASM("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
#define FETCH "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
template <int Sharers>
INLINE void fetch(void* tile, const TensorMap& map, i32 plane, i32 row, i32 column, u64* barrier) {
  const u32 to = shared_address(tile), full = shared_address(barrier);
  if constexpr (Sharers == 1)
    ASM(FETCH " [%0], [%1, {%2, %3, %4}], [%5];"
        :: "r"(to), "l"(&map), "r"(column), "r"(row), "r"(plane), "r"(full) : "memory");
  else
    ASM(FETCH ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;"
        :: "r"(to), "l"(&map), "r"(column), "r"(row), "r"(plane), "r"(full),
           "h"((u16)((1 << Sharers) - 1)) : "memory");
}
INLINE void drain(const void* tile, const TensorMap& map, i32 plane, i32 row, i32 column) {
  ASM("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2, %3, %4}], [%0];"
      :: "r"(shared_address(tile)), "l"(&map), "r"(column), "r"(row), "r"(plane) : "memory");
}
"""


def register_split(kernel: ir.Kernel) -> tuple[int, int] | None:
    """What a producer's and a consumer's threads get, if an even share would be too few."""
    groups, excess = divmod(kernel.threads, WARPGROUP)
    if excess:
        return None
    even = _REGISTER_FILE // (kernel.threads * kernel.residents) // 8 * 8
    rest = (even * groups - _PRODUCER_REGISTERS) // (groups - 1) // 8 * 8
    return (_PRODUCER_REGISTERS, min(rest, _MOST_REGISTERS)) if even < _MOST_REGISTERS else None


def atom_function(name: str, mma: ir.Mma) -> str:
    """Defines `name(accumulator, *A's registers or descriptor, *B's)`."""
    atom, kind = mma.atom, SHORT_NAME[mma.accumulator.dtype]
    letter, packed = {"f32": "f", "f64": "d"}.get(kind, "r"), atom.c.values // atom.c.registers
    slots = [
        f"c[{slot}]" if packed == 1 else f"*(u32*)(c + {slot})" for slot in mma.slots[::packed]
    ]
    outputs = [f'"{"+" if mma.adds else "="}{letter}"({slot})' for slot in slots]
    parameters, inputs, lists = [f"{kind}* c"], list[str](), list[str]()
    for stem, operand in (("a", mma.a), ("b", mma.b)):
        is_matrix, first = isinstance(operand, ir.Matrix), len(outputs) + len(inputs)
        word, constraint = (
            ("u64", "l") if is_matrix else ("f64", "d") if kind == "f64" else ("u32", "r")
        )
        names = [f"{stem}{i}" for i in range(len(operand) if isinstance(operand, tuple) else 1)]
        parameters += (f"{word} {x}" for x in names)
        inputs += (f'"{constraint}"({x})' for x in names)
        lists.append(f"%{first}" if is_matrix else _listed(first, len(names)))
    c = _listed(0, len(outputs))
    if atom.threads < WARPGROUP:
        call, rest = "asm", [c]
    else:
        matrices = [
            x for x in (mma.a, mma.b) if isinstance(x, ir.Matrix) and x.buffer.dtype.itemsize == 2
        ]
        call, rest = (
            "ASM",
            [str(int(mma.adds)), "1", "1", *(str(int(x.is_transposed)) for x in matrices)],
        )
    return (
        f"INLINE void {name}({', '.join(parameters)}) {{\n"
        f'  {call}("{atom.mnemonic} {", ".join([c, *lists, *rest])};"\n'
        f"      : {', '.join(outputs)}\n      : {', '.join(inputs)});\n}}"
    )


def _listed(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"
