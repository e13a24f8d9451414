"""The few C++ definitions that generated kernels use. NVRTC's wheel has no headers."""

PRELUDE = r"""typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long long u64; typedef float f32; typedef double f64;
typedef u16 f16; typedef u16 bf16; typedef u8 e4m3; typedef u8 e5m2;  // as bits
#define INLINE __device__ __forceinline__
#define EACH(lane, n) _Pragma("unroll") for (int lane = 0; lane < n; ++lane)

// Narrow lanes stay packed in words, so that a load need not be waited for until it is used.
template <class T, int N, bool Packed = (sizeof(T) < 4 && sizeof(T) * N >= 4)> struct Vec {
  T word[N];
  INLINE T operator[](int lane) const { return word[lane]; }
  INLINE void set(int lane, T x) { word[lane] = x; }
};
template <class T, int N> struct Vec<T, N, true> {
  static const int bits = 8 * sizeof(T), per_word = 4 / sizeof(T);
  static const u32 ones = (1u << bits) - 1;
  u32 word[N / per_word];
  INLINE T operator[](int lane) const {
    return (T)(word[lane / per_word] >> lane % per_word * bits & ones);
  }
  INLINE void set(int lane, T x) {
    const int shift = lane % per_word * bits;
    u32& w = word[lane / per_word];
    w = (w & ~(ones << shift)) | ((u32)x & ones) << shift;
  }
};
template <class T, int N> struct alignas(sizeof(T) * N) Run : Vec<T, N> {};

// One instruction moves the `Count` lanes from `First` on.
template <int First, int Count, class T, int N> INLINE void load(Vec<T, N>& v, const T* p) {
  const Run<T, Count> run = *(const Run<T, Count>*)p;
  if constexpr (Count == N) v = run; else EACH(lane, Count) v.set(First + lane, run[lane]);
}
template <int First, int Count, class T, int N> INLINE void store(T* p, const Vec<T, N>& v) {
  Run<T, Count> run{};
  if constexpr (Count == N) (Vec<T, N>&)run = v;
  else EACH(lane, Count) run.set(lane, v[First + lane]);
  *(Run<T, Count>*)p = run;
}
template <int Count, class T> INLINE void copy_async(T* to, const T* from, bool exists) {
  const int bytes = Count * sizeof(T), read = exists ? bytes : 0;
  const u32 at = (u32)__cvta_generic_to_shared(to);
  if constexpr (bytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(at), "l"(from), "r"(read) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :: "r"(at), "l"(from), "n"(bytes), "r"(read) : "memory");
}

template <class To, class From> INLINE To bitcast(From x) {
  To y; memcpy(&y, &x, sizeof y); return y;
}
INLINE f32 from_bf16(bf16 x) { return __uint_as_float((u32)x << 16); }
INLINE f32 from_f16(f16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
INLINE u32 to_bf16(f32 low, f32 high) {
  u32 y; asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low)); return y;
}
INLINE u32 to_f16(f32 low, f32 high) {
  u32 y; asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low)); return y;
}
INLINE f32 estimated_exp2(f32 x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
INLINE f32 estimated_reciprocal(f32 x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
INLINE f32 estimated_inverse_root(f32 x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x)); return x;
}
static __device__ __noinline__ f32 rare_divide(f32 a, f32 b) { return a / b; }
static __device__ __noinline__ f32 rare_sqrt(f32 x) { return sqrt(x); }
INLINE f32 max_nan(f32 a, f32 b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
INLINE f32 min_nan(f32 a, f32 b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
INLINE f64 max_nan(f64 a, f64 b) { return a > b || a != a ? a : b; }
INLINE f64 min_nan(f64 a, f64 b) { return a < b || a != a ? a : b; }
"""

ATOMICS = r"""template <int Bytes> struct Word { typedef u32 type; };
template <> struct Word<8> { typedef u64 type; };
template <class T, class Step> INLINE void atomically(T* p, T x, Step step) {
  typedef typename Word<sizeof(T)>::type W;
  for (W seen = *(volatile W*)p, expected = ~seen; seen != expected;) {
    expected = seen;
    const W next = bitcast<W>(step(bitcast<T>(expected), x));
    if (next != expected) seen = atomicCAS((W*)p, expected, next);
  }
}
template <class T> INLINE void atomic_sum(T* p, T x) {
  typedef typename Word<sizeof(T)>::type W;
  atomicAdd((W*)p, (W)x);
}
INLINE void atomic_sum(f64* p, f64 x) { atomicAdd(p, x); }
// The instruction flushes subnormals to zero, which cannot matter beside a larger term.
INLINE void atomic_sum(f32* p, f32 x) {
  if (fabsf(x) >= 0x1p-100f) atomicAdd(p, x);
  else atomically(p, x, [](f32 a, f32 b) { return a + b; });
}
template <class T> INLINE void atomic_prod(T* p, T x) {
  atomically(p, x, [](T a, T b) { return a * b; });
}
template <class T> INLINE void atomic_max(T* p, T x) { atomicMax(p, x); }
template <class T> INLINE void atomic_min(T* p, T x) { atomicMin(p, x); }
INLINE u64 once_set(const volatile u64* p) {
  u64 word;
  do word = *p; while (!word);
  return word;
}
#define BY_SWAPS(name, T, step) \
  INLINE void name(T* p, T x) { atomically(p, x, [](T a, T b) { return step(a, b); }); }
BY_SWAPS(atomic_max, f32, max_nan) BY_SWAPS(atomic_max, f64, max_nan)
BY_SWAPS(atomic_min, f32, min_nan) BY_SWAPS(atomic_min, f64, min_nan)
"""

CLUSTERS = r"""template <class T> INLINE T* in_cta(T* p, u32 rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(p) : "r"(rank)); return p;
}
"""
