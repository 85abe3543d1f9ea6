// A weight matrix with its Adam moments, and the three products that training needs, in register tiles.
#pragma once

#include <algorithm>
#include <type_traits>

#include "simd.h"

namespace {

#if defined(__AVX512F__) || defined(__aarch64__) || LANES == 16
constexpr int kSums = 24;  // running sums that fit in registers beside the operands
#else
constexpr int kSums = 12;
#endif

// Calls body(start, size) on near-equal tiles that cover `count`. The size is a compile-time constant.
template <int count, int most, typename Body>
INLINE void tiles(Body body, bool reverse = false) {
  constexpr int n = (count + most - 1) / most, size = count / n, larger = count % n;
  for (int step = 0; step < n; ++step) {
    const int i = reverse ? n - 1 - step : step;
    if (i < larger) {
      body(i * (size + 1), std::integral_constant<int, size + (larger > 0)>{});
    } else {
      body(i * size + larger, std::integral_constant<int, size>{});
    }
  }
}
#define TILE(start, size) \
  [&]<int size>(int start, std::integral_constant<int, size>) __attribute__((always_inline))

// One update's rates, spread over the lanes.
struct Update {
  Vec step, epsilon, decay, mean = splat(1 - B1), square = splat(1 - B2);
};

template <int Rows, int Width>
struct Matrix {
  static constexpr int kRows = Rows;
  alignas(64) Vec state[3 * Rows][Width];  // the weights, then Adam's two moments
  alignas(64) Vec stale[STALENESS > 1 ? Rows : 1][Width];

  // The weights that the forward and backward passes use.
  INLINE const Vec* row(int r) const { return STALENESS > 1 ? stale[r] : state[r]; }

  void refresh() { std::memcpy(stale, state, sizeof stale); }

  // out[e] = the sum over the first K rows k of x[k] * row(k), for G episodes whose x lie X vectors apart.
  template <int K, int X = 0, int G>
  INLINE void combine(const Vec* x, Vec (&out)[G][Width], bool reverse = false) const {
    tiles<Width, kSums / G>(TILE(column, n) {
      Vec sum[G][n] = {};
      const int start = reverse ? K - 1 : 0, stride = reverse ? -1 : 1;
      const Vec* w = row(start) + column;
      const float* scalars = floats(x) + start;
      _Pragma("GCC unroll 2") for (int k = 0; k < K; ++k) {
        Vec operand[n];
        EACH(j, n) operand[j] = G > 1 ? in_register(w[j]) : w[j];
        EACH(e, G) EACH(j, n) sum[e][j] += scalars[e * X * L] * operand[j];
        w = opaque(w + stride * Width), scalars = opaque(scalars + stride);
      }
      EACH(e, G) EACH(j, n) out[e][column + j] = sum[e][j];
    }, reverse);
  }

  // out[e][k] = row(k) . x for the first K rows, with x as above. Later lanes are zero.
  template <int K, int X = 0, int G, int Y>
  INLINE void dots(const Vec* x, Vec (&out)[G][Y], bool reverse = false) const {
    Vec partial[G][Y * L];
    tiles<K, kSums / G>(TILE(top, n) {
      Vec sum[G][n] = {};
      const Vec *w = row(top), *v = x;
      _Pragma("GCC unroll 2") for (int j = 0; j < Width; ++j) {
        Vec operand[n];
        if constexpr (G > 1) {
          EACH(k, n) operand[k] = in_register(w[k * Width]);
        }
        EACH(e, G) {
          const Vec shared = in_register(v[e * X]);
          EACH(k, n) sum[e][k] += shared * (G > 1 ? operand[k] : w[k * Width]);
        }
        w = opaque(w + 1), v = opaque(v + 1);
      }
      EACH(e, G) EACH(k, n) partial[e][top + k] = sum[e][k];
    }, reverse);
    for (int e = 0; e < G; ++e) {
      EACH(k, Y * L - K) partial[e][K + k] = Vec{};
      for (int j = 0; j < Y; ++j) out[e][j] = lane_sums(partial[e] + j * L);
    }
  }

  // Adam on one vector of weights.
  static INLINE void adam(Vec* w, Vec gradient, const Update& rates) {
    Vec &mean = w[Rows * Width], &square = w[2 * Rows * Width];
    const Vec g = in_register(gradient), old_m = in_register(mean);
    const Vec m = mean = in_register(old_m + rates.mean * (g - old_m));
    const Vec old_v = in_register(square);
    const Vec v = square = old_v + rates.square * (g * g - old_v);
    const Vec direction = in_register(m / (square_root(v) + rates.epsilon)), old = in_register(*w);
    *w = old - (rates.step * direction + rates.decay * old);
  }

  // Adam on the first K rows, whose gradient is the sum of `count` outer products. Only a few rows of it
  // exist at a time. Adam waits on the divider and the products on the multipliers, so each band of rows
  // is updated in between the products of the next.
  template <int K, int left_stride, int right_stride>
  INLINE void learn(const Vec* left, const Vec* right, int count, const Update& rates) {
    constexpr int wide = std::min(Width, 3), tall = std::min(K, kSums / wide);
    Vec bands[2][tall][Width], *w = state[0];
    const Vec *gradient = nullptr, *end = nullptr;  // what is left of the last band
    const auto update = [&]() __attribute__((always_inline)) {
      adam(w, *gradient, rates);
      w = opaque(w + 1), gradient = opaque(gradient + 1);
    };
    int side = 0;
    tiles<K, tall>(TILE(top, rows) {
      tiles<Width, wide>(TILE(column, n) {
        Vec sum[rows][n] = {};
        const float* x = floats(left) + top;
        const Vec* y = right + column;
        const auto add = [&]() __attribute__((always_inline)) {
          Vec operand[n];
          EACH(j, n) operand[j] = in_register(y[j]);
          EACH(k, rows) EACH(j, n) sum[k][j] += x[k] * operand[j];
          x = opaque(x + left_stride * L), y = opaque(y + right_stride);
        };
        const int both = std::min<int>(end - gradient, count);
        for (int t = both; t > 0; --t) add(), update();
        for (int t = count - both; t > 0; --t) add();
        Vec* out = opaque(&bands[side][0][column]);
        EACH(k, rows) EACH(j, n) out[k * Width + j] = sum[k][j];
      });
      while (gradient < end) update();
      gradient = bands[side][0], end = gradient + rows * Width, side ^= 1;
    });
    while (gradient < end) update();
  }

  // Adam on the row of a one-hot input, whose gradient is the sum of `count` vectors.
  INLINE void learn_row(int r, int count, const Vec* const* terms, const Update& rates) {
    tiles<Width, kSums - 2>(TILE(column, n) {
      Vec sum[n] = {};
      for (int t = 0; t < count; ++t) {
        const Vec* term = opaque(terms[t] + column);
        EACH(j, n) sum[j] += term[j];
      }
      Vec* w = opaque(&state[r][column]);
      EACH(j, n) adam(w + j, sum[j], rates);
    });
  }
};

}  // namespace
