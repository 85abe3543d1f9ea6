// One step of an LSTM of HIDDEN cells, forward and backward, and the layout of their gates.
#pragma once

#include "matrix.h"

namespace {

// Widths in vectors. A layer's outputs end with a lane that holds 1, which meets the next layer's bias.
constexpr int UV = vectors(HIDDEN), HV = vectors(HIDDEN + 1), ZV = vectors(4 * HIDDEN);
// The gates of each vector of units lie together, with no padding, so only the last units' are unaligned.
constexpr int units_in(int j) { return std::min(L, HIDDEN - j * L); }
constexpr int gate_at(int j, int gate) { return 4 * j * L + gate * units_in(j); }
// Whole-vector access may pass the gates' end. An odd stride spreads the steps over the cache's sets.
constexpr int kGateRoom = vectors(gate_at(UV - 1, 3) + L) | 1;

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
  Vec hidden[HV], cell[UV];
  Slopes slopes[UV];
};
constexpr Step kStart = {};

// The step after `last`, given the gates' pre-activations.
INLINE void activate(const Step& last, const Vec (&sums)[kGateRoom], Step& step) {
  EACH(j, UV) {
    Vec gates[4];
    EACH(k, 4) gates[k] = load(floats(sums) + gate_at(j, k));
    squash<0b0100>(gates);
    const Vec i = gates[0], f = gates[1], g = gates[2], o = gates[3];
    const Vec kept = f * last.cell[j], added = i * g;
    step.cell[j] = kept + added;
    step.slopes[j] = {added - added * i, kept - kept * f, i - added * g, o, o, f};
  }
  tiles<UV, 4>(TILE(start, n) {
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
  end_with_one<HIDDEN>(step.hidden);
}

// The pre-activations' gradient, from that of the step's hidden state, whose spare lanes must be zero.
// `d_cell` comes in for this step's cell state, and goes out for the last step's.
INLINE void differentiate(const Step& step, const Vec* d_hidden, Vec* d_cell, Vec (&d_gates)[kGateRoom]) {
  EACH(j, UV) {
    const Slopes& slopes = step.slopes[j];
    const Vec h = d_hidden[j], c = d_cell[j] + h * slopes.cell;
    const Vec gates[] = {c * slopes.i, c * slopes.f, c * slopes.g, h * slopes.o};
    EACH(k, 4) store(floats(d_gates) + gate_at(j, k), gates[k]);
    d_cell[j] = c * slopes.carry;
  }
}

// Calls copy(our column, their column, count) on each stretch of a row of gates that JAX orders i, f, g, o.
template <typename Copy>
void each_stretch_of_gates(Copy copy) {
  for (int gate = 0; gate < 4; ++gate) {
    for (int j = 0; j < UV; ++j) copy(gate_at(j, gate), gate * HIDDEN + j * L, units_in(j));
  }
}

}  // namespace
