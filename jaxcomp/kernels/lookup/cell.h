// One step of the LSTM's cells, and the layout of their gates.
#pragma once

#include "matrix.h"

namespace {

// Widths in vectors. A layer's outputs end with a lane that holds 1, which meets the next layer's bias.
constexpr int ZV = vectors(4 * H), HV = vectors(H + 1);
// The gates of each vector of units lie together, with no padding, so only the last units' are unaligned.
constexpr int units_in(int j) { return std::min(L, H - j * L); }
constexpr int gate_at(int j, int gate) { return 4 * j * L + gate * units_in(j); }
// Whole-vector access may pass the gates' end. An odd stride spreads the steps over the cache's sets.
constexpr int kGateRoom = vectors(gate_at(HV - 1, 3) + L) | 1;
// Episodes that share stale weights pass through them together, so that each weight is loaded once for all.
constexpr int G = std::min(STALENESS, 4);

using Lstm = Matrix<kRows, ZV>;

// Clears the lanes after the first `count`.
template <int count>
INLINE void keep(Vec (&v)[vectors(count + 1)]) {
  v[count / L] = first(count % L, v[count / L]);
}

template <int count>
INLINE void end_with_one(Vec (&v)[vectors(count + 1)]) {
  keep<count>(v);
  v[count / L] += first(count % L + 1, splat(1)) - first(count % L, splat(1));
}

// Derivatives of the cell state by gates i, f and g, of the hidden state by gate o and by the cell
// state, and of the cell state by its predecessor.
struct Slopes {
  Vec i, f, g, o, cell, carry;
};

struct Step {
  Vec hidden[HV], cell[HV];
  Slopes slopes[HV];
};
constexpr Step kStart = {};

// The step after `last`, whose hidden state times the weights is `products`. A negative `output` is none.
NOINLINE void advance(const Lstm& lstm, const Step& last, const Vec* products, int input, int output, Step& step) {
  static constexpr Vec zeros[ZV] = {};
  const Vec *by_input = lstm.row(H + input), *bias = lstm.row(kBias);
  const Vec* by_output = output < 0 ? zeros : lstm.row(H + I + output);
  Vec sums[kGateRoom];
  EACH(j, kGateRoom) sums[j] = j < ZV ? (products[j] + bias[j]) + (by_input[j] + by_output[j]) : Vec{};
  EACH(j, HV) {
    Vec gates[4];
    EACH(k, 4) gates[k] = load(floats(sums) + gate_at(j, k));
    squash<0b0100>(gates);
    const Vec i = gates[0], f = gates[1], g = gates[2], o = gates[3];
    const Vec kept = f * last.cell[j], added = i * g;
    step.cell[j] = kept + added;
    step.slopes[j] = {added - added * i, kept - kept * f, i - added * g, o, o, f};
  }
  tiles<HV, 4>(TILE(start, n) {
    Vec squashed[n];
    EACH(j, n) squashed[j] = step.cell[start + j];
    squash<0b1111>(squashed);
    EACH(j, n) {
      Slopes& slopes = step.slopes[start + j];
      const Vec o = slopes.o, h = o * squashed[j];
      step.hidden[start + j] = h;
      slopes.o = h - h * o;
      slopes.cell = o - h * squashed[j];
    }
  });
  end_with_one<H>(step.hidden);
}

}  // namespace
