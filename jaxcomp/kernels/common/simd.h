// Vectors of LANES floats, in the vector extensions of GCC and Clang: one source for AVX-512, AVX2 and NEON.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#ifndef LANES
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#endif

#define INLINE inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define EACH(i, n) _Pragma("GCC unroll 32") for (int i = 0; i < n; ++i)

namespace {

constexpr int L = LANES;
using Vec = float __attribute__((vector_size(4 * L), aligned(4 * L)));
using Ints = int32_t __attribute__((vector_size(4 * L), aligned(4 * L)));

constexpr int vectors(int floats) { return (floats + L - 1) / L; }
INLINE Vec splat(float x) { return x - Vec{}; }
INLINE float* floats(Vec* v) { return reinterpret_cast<float*>(v); }
INLINE const float* floats(const Vec* v) { return reinterpret_cast<const float*>(v); }

INLINE Vec load(const float* from) {
  Vec v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

INLINE void store(float* to, Vec v) { std::memcpy(to, &v, sizeof v); }

template <int... i>
INLINE Ints lane_numbers(std::integer_sequence<int, i...>) { return Ints{i...}; }

// The first `count` lanes of `v`, then zeros.
INLINE Vec first(int count, Vec v) {
  return (Vec)((Ints)v & (lane_numbers(std::make_integer_sequence<int, L>{}) < count));
}

// Lanes of `a` by their numbers, and of `b` by theirs plus L.
template <int... index>
INLINE Vec shuffle(Vec a, Vec b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, index...);
#else
  return __builtin_shuffle(a, b, Ints{index...});
#endif
}

// Adds lanes that lie `step` apart, keeping the sums from `a` and from `b` in alternate runs of `step`.
template <int step, int... i>
INLINE Vec fold(Vec a, Vec b, std::integer_sequence<int, i...>) {
  return shuffle<(i & step ? L + i : i)...>(a, b) + shuffle<(i & step ? L + i - step : i + step)...>(a, b);
}

// Exchanges the odd runs of `step` lanes in `a` with the even ones in `b`.
template <int step, int... i>
INLINE void exchange(Vec& a, Vec& b, std::integer_sequence<int, i...>) {
  const Vec low = shuffle<(i & step ? L + i - step : i)...>(a, b);
  b = shuffle<(i & step ? L + i : i + step)...>(a, b), a = low;
}

template <int step = 1>
INLINE void transpose(Vec (&v)[L]) {
  if constexpr (step < L) {
    EACH(i, L) if (!(i & step)) exchange<step>(v[i], v[i + step], std::make_integer_sequence<int, L>{});
    transpose<2 * step>(v);
  }
}

// Lane i of the result is the sum of the lanes of v[i], for L vectors.
template <int step = 1>
INLINE Vec lane_sums(const Vec* v) {
  if constexpr (step == L) {
    return *v;
  } else {
    return fold<step>(lane_sums<2 * step>(v), lane_sums<2 * step>(v + step), std::make_integer_sequence<int, L>{});
  }
}

// What the extensions lack. `in_register` makes the compiler load a value once, and at this point.
// `twice_root_plus` is 2 sqrt(x) + y for a positive x.
#if defined(__AVX512F__) && LANES == 16
INLINE Vec smaller(Vec a, Vec b) { return _mm512_min_ps(a, b); }
INLINE Vec larger(Vec a, Vec b) { return _mm512_max_ps(a, b); }
INLINE Vec in_register(Vec v) { asm volatile("" : "+v"(v)); return v; }
// Intel's divider is slow at this width, so an estimate and one step of Newton's method stand in.
INLINE Vec twice_root_plus(Vec x, Vec y) {
  const Vec inverse = _mm512_rsqrt14_ps(x), root = x * inverse;
  return root * (3.f - root * inverse) + y;
}
#elif defined(__AVX__) && LANES == 8
INLINE Vec smaller(Vec a, Vec b) { return _mm256_min_ps(a, b); }
INLINE Vec larger(Vec a, Vec b) { return _mm256_max_ps(a, b); }
INLINE Vec in_register(Vec v) { asm volatile("" : "+x"(v)); return v; }
INLINE Vec twice_root_plus(Vec x, Vec y) { return 2.f * _mm256_sqrt_ps(x) + y; }
#else
INLINE Vec smaller(Vec a, Vec b) { return a < b ? a : b; }
INLINE Vec larger(Vec a, Vec b) { return a > b ? a : b; }
INLINE Vec in_register(Vec v) { return v; }
INLINE Vec twice_root_plus(Vec x, Vec y) {
  for (int i = 0; i < L; ++i) x[i] = __builtin_sqrtf(x[i]);
  return 2.f * x + y;
}
#endif

// Hides a pointer's history, so that the compiler addresses a tile as constant offsets from one register.
template <typename Type>
INLINE Type* opaque(Type* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// x = 2^x + offset, for x clamped to 60 either way. The relative error is under 1e-6, also near x = 0 with
// an offset of -1. Several vectors go through one stage at a time, since a core's scheduler is too small to
// overlap such long chains by itself.
template <int n>
INLINE void powers_of_two(Vec (&x)[n], const float (&offset)[n]) {
  constexpr float kRound = 12582912.f + 127;  // adding it leaves the biased exponent in the low bits
  constexpr float kSeries[] = {0.0013390863f, 0.009666369f, 0.05550357f, 0.24022349f, 0.6931472f};
  Vec rounded[n], sum[n];
  EACH(i, n) x[i] = smaller(splat(60), larger(splat(-60), x[i]));
  EACH(i, n) rounded[i] = x[i] + kRound;
  EACH(i, n) x[i] -= rounded[i] - kRound, sum[i] = splat(kSeries[0]);
  EACH(k, 4) EACH(i, n) sum[i] = in_register(sum[i] * x[i] + kSeries[k + 1]);
  EACH(i, n) {
    const Vec whole = (Vec)((Ints)rounded[i] << 23);
    x[i] = (whole * x[i]) * sum[i] + (whole + offset[i]);
  }
}

constexpr float kLog2E = 1.44269504f;

// The sigmoid of each vector, or its tanh where that bit of `tanh_mask` is set.
template <unsigned tanh_mask, int n>
INLINE void squash(Vec (&x)[n]) {
  const auto is_tanh = [](int i) { return i < 32 && tanh_mask >> i & 1; };
  float offset[n];
  EACH(i, n) x[i] *= is_tanh(i) ? 2 * kLog2E : -kLog2E, offset[i] = is_tanh(i) ? -1 : 1;
  powers_of_two(x, offset);
  EACH(i, n) x[i] = is_tanh(i) ? x[i] / (x[i] + 2.f) : 1.f / x[i];
}

// Denormal numbers slow a core a hundredfold, and Adam's moments decay into them. XLA flushes them too.
class FlushDenormals {
#if defined(__SSE2__)
  const unsigned saved = _mm_getcsr();

 public:
  FlushDenormals() { _mm_setcsr(saved | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(saved); }
#elif defined(__aarch64__)
  uint64_t saved;

 public:
  FlushDenormals() {
    asm volatile("mrs %0, fpcr" : "=r"(saved));
    asm volatile("msr fpcr, %0" : : "r"(saved | 1 << 24));
  }
  ~FlushDenormals() { asm volatile("msr fpcr, %0" : : "r"(saved)); }
#endif
};

}  // namespace
