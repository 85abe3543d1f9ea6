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
#define UNROLL _Pragma("GCC unroll 32")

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

// Adds lanes that lie `step` apart, keeping the sums from `a` and from `b` in alternate runs of `step`.
template <int step, int... i>
INLINE Vec fold(Vec a, Vec b, std::integer_sequence<int, i...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (i & step ? L + i : i)...) +
         __builtin_shufflevector(a, b, (i & step ? L + i - step : i + step)...);
#else
  return __builtin_shuffle(a, b, Ints{(i & step ? L + i : i)...}) +
         __builtin_shuffle(a, b, Ints{(i & step ? L + i - step : i + step)...});
#endif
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

// 2^x to a relative error of 2e-7. The clamp keeps results, and products of two, normal numbers.
INLINE Vec power_of_two(Vec x) {
  constexpr float kRound = 12582912.f;  // 1.5 * 2^23: adding it leaves the nearest integer in the low bits
  x = x < -60.f ? splat(-60.f) : x;
  x = x > 60.f ? splat(60.f) : x;
  const Vec rounded = x + kRound, r = x - (rounded - kRound);
  const Vec p =
      1.f + r * (0.693147f + r * (0.24022242f + r * (0.055507336f + r * (0.009671513f + r * 0.0013264727f))));
  return (Vec)((Ints)p + ((Ints)rounded << 23));
}

constexpr float kLog2E = 1.44269504f;
INLINE Vec exponential(Vec x) { return power_of_two(kLog2E * x); }
INLINE Vec sigmoid(Vec x) { return 1.f / (1.f + power_of_two(-kLog2E * x)); }
INLINE Vec tanh(Vec x) { return 1.f - 2.f / (1.f + power_of_two(2 * kLog2E * x)); }

INLINE Vec square_root(Vec x) {
#if defined(__AVX512F__) && LANES == 16
  return _mm512_sqrt_ps(x);
#elif defined(__AVX__) && LANES == 8
  return _mm256_sqrt_ps(x);
#else
  for (int i = 0; i < L; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
#endif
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
