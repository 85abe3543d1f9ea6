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
#define TILE(start, size) [&]<int size>(int start, std::integral_constant<int, size>) __attribute__((always_inline))

// One update's rates, with Adam's bias corrections folded into the first two.
struct Rates {
  float step, epsilon, decay;
};

template <int Rows, int Width>
struct Matrix {
  alignas(64) Vec weights[Rows][Width], mean[Rows][Width], square[Rows][Width];
  alignas(64) Vec stale[STALENESS > 1 ? Rows : 1][Width];

  // The weights that the forward and backward passes use.
  INLINE const Vec* row(int r) const { return STALENESS > 1 ? stale[r] : weights[r]; }

  void refresh() { std::memcpy(stale, weights, sizeof stale); }

  // out[e] = the sum over the first K rows k of x[e][k] * row(k), for G episodes e.
  template <int K, int G, int X>
  INLINE void combine(const Vec (&x)[G][X], Vec (*out)[Width], bool reverse = false) const {
    tiles<Width, kSums / G>(TILE(column, n) {
      Vec sum[G][n] = {};
      for (int step = 0, k = reverse ? K - 1 : 0; step < K; ++step, k += reverse ? -1 : 1) {
        const Vec* w = row(k) + column;
        UNROLL for (int e = 0; e < G; ++e) {
          UNROLL for (int j = 0; j < n; ++j) sum[e][j] += floats(x[e])[k] * w[j];
        }
      }
      UNROLL for (int e = 0; e < G; ++e) {
        UNROLL for (int j = 0; j < n; ++j) out[e][column + j] = sum[e][j];
      }
    }, reverse);
  }

  // out[e][k] = row(k) . x[e] for the first K rows k and G episodes e. Later lanes are zero.
  template <int K, int G, int X, int Y>
  INLINE void dots(const Vec (&x)[G][X], Vec (&out)[G][Y], bool reverse = false) const {
    Vec partial[G][Y * L];
    tiles<K, kSums / G>(TILE(top, n) {
      Vec sum[G][n] = {};
      _Pragma("GCC unroll 2") for (int j = 0; j < Width; ++j) {
        UNROLL for (int e = 0; e < G; ++e) {
          UNROLL for (int k = 0; k < n; ++k) sum[e][k] += x[e][j] * row(top + k)[j];
        }
      }
      UNROLL for (int e = 0; e < G; ++e) {
        UNROLL for (int k = 0; k < n; ++k) partial[e][top + k] = sum[e][k];
      }
    }, reverse);
    for (int e = 0; e < G; ++e) {
      UNROLL for (int k = K; k < Y * L; ++k) partial[e][k] = Vec{};
      for (int j = 0; j < Y; ++j) out[e][j] = lane_sums(partial[e] + j * L);
    }
  }

  INLINE void adam(int r, int j, Vec gradient, Rates rates) {
    const Vec m = mean[r][j] += float(1 - B1) * (gradient - mean[r][j]);
    const Vec v = square[r][j] += float(1 - B2) * (gradient * gradient - square[r][j]);
    weights[r][j] -= rates.step * (m / (square_root(v) + rates.epsilon)) + rates.decay * weights[r][j];
  }

  // Adam on the first K rows, whose gradient is the sum over `count` steps t of the outer product of
  // left(t) and right(t). It goes from registers straight into the moments.
  template <int K, typename Left, typename Right>
  INLINE void learn(int count, Left left, Right right, Rates rates) {
    constexpr int wide = std::min(Width, 3);
    tiles<K, kSums / wide>(TILE(top, rows) {
      tiles<Width, wide>(TILE(column, n) {
        Vec sum[rows][n] = {};
        for (int t = 0; t < count; ++t) {
          const float* x = floats(left(t)) + top;
          const Vec* y = right(t) + column;
          UNROLL for (int k = 0; k < rows; ++k) {
            UNROLL for (int j = 0; j < n; ++j) sum[k][j] += x[k] * y[j];
          }
        }
        UNROLL for (int k = 0; k < rows; ++k) {
          UNROLL for (int j = 0; j < n; ++j) adam(top + k, column + j, sum[k][j], rates);
        }
      });
    });
  }

  // Adam on a row of a one-hot input, whose gradient is the sum of `count` vectors.
  INLINE void learn_row(int r, int count, const Vec* const* terms, Rates rates) {
    tiles<Width, kSums - 2>(TILE(column, n) {
      Vec sum[n] = {};
      for (int t = 0; t < count; ++t) {
        UNROLL for (int j = 0; j < n; ++j) sum[j] += terms[t][column + j];
      }
      UNROLL for (int j = 0; j < n; ++j) adam(r, column + j, sum[j], rates);
    });
  }
};

}  // namespace
