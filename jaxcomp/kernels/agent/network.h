// The network of agents/a2c.py, and its passes over one segment of an episode.
#pragma once

#include "../common/cell.h"
#include "call.h"
#include "layer.h"

namespace {

constexpr int IV = vectors(I + 1), AV = vectors(A);
// Whatever needs no other step takes this many at a time, so that each weight is loaded once for all.
constexpr int G = kSums / 3;
// The step after a segment gives its last value.
constexpr int kSteps = (U + (U < T) + G - 1) / G * G;

// The gates take two matrices, so that zeros among the inputs can be skipped. Biases are last rows, or last
// columns in `policy` and `value`, which are stored transposed since they are narrow.
class Network {
  Layer<I + 1, ZV> input;
  Layer<H, ZV> recurrent;
  Layer<H + 1, UV> shared, actor, critic;
  Layer<A, HV> policy;
  Layer<1, HV> value;
  Matrix<UV * L, UV> transposed;  // of one square layer at a time

  // Index t + 1 holds the memory after step t.
  Step memory[kSteps + 1];
  Vec hidden[kSteps + 1][HV];
  Vec shared_out[kSteps][HV], actor_out[kSteps][HV], critic_out[kSteps][HV];
  Vec d_shared[kSteps][UV], d_actor[kSteps][UV], d_critic[kSteps][UV], d_hidden[kSteps][UV];
  Vec d_gates[kSteps][kGateRoom];
  int active[I + 2];
  bool starts_blank;

  template <int n>
  static INLINE Vec (&rows(Vec (&all)[kSteps][HV], int t))[n][HV] {
    return reinterpret_cast<Vec(&)[n][HV]>(all[t]);
  }

  // A ReLU layer on n steps.
  template <int n>
  static INLINE void dense(const Layer<H + 1, UV>& layer, const Vec* x, Vec (&out)[n][HV]) {
    layer.template combine<H + 1, HV>(x, out);
    EACH(e, n) {
      EACH(j, UV) out[e][j] = larger(Vec{}, out[e][j]);
      end_with_one<H>(out[e]);
    }
  }

  // The gradient before a ReLU, from that after it. Spare lanes become zero.
  static INLINE Vec through_relu(int j, Vec out, Vec d_out) { return first(H - j * L, (Vec)((Ints)d_out & (out > 0))); }

  NOINLINE void step_lstm(int t) {
    const float* x = floats(inputs[t]);
    int count = 0;
    for (int k = 0; k <= I; ++k) active[count] = k, count += x[k] != 0;
    Vec sums[1][kGateRoom] = {};
    // Steps walk the matrix in alternate directions, to start on what the last one left in the cache.
    if (t > 0 || !starts_blank) recurrent.combine<H>(hidden[t], sums, t % 2);
    tiles<ZV, kSums>(TILE(column, n) {
      Vec sum[n];
      EACH(j, n) sum[j] = sums[0][column + j];
      for (int k = 0; k < count; ++k) {
        const Vec* w = opaque(input.row(active[k]) + column);
        EACH(j, n) sum[j] += x[active[k]] * w[j];
      }
      EACH(j, n) sums[0][column + j] = sum[j];
    });
    activate(memory[t], sums[0], memory[t + 1]);
    EACH(j, HV) hidden[t + 1][j] = memory[t + 1].hidden[j];
  }

  // The gradient of a square layer's inputs. Transposing first saves summing the lanes of every product.
  NOINLINE void back_through(const Layer<H + 1, UV>& layer, const Vec (*d_out)[UV], Vec (*d_in)[UV], int length) {
    for (int i = 0; i < UV; ++i) {
      for (int j = 0; j < UV; ++j) {
        Vec block[L];
        EACH(k, L) block[k] = H % L == 0 || i * L + k < H ? layer.row(i * L + k)[j] : Vec{};
        transpose(block);
        EACH(k, L) transposed.state[j * L + k][i] = block[k];
      }
    }
    for (int t = 0; t < length; t += G) transposed.combine<H, UV>(d_out[t], reinterpret_cast<Vec(&)[G][UV]>(d_in[t]));
  }

  NOINLINE void back_through_heads(int length) {
    for (int t = 0; t < length; ++t) {
      Vec from_policy[1][HV];
      policy.combine<A>(d_logits[t], from_policy);
      EACH(j, UV) {
        d_actor[t][j] = through_relu(j, actor_out[t][j], from_policy[0][j]);
        d_critic[t][j] = through_relu(j, critic_out[t][j], d_value[t][0][0] * value.row(0)[j]);
      }
    }
    back_through(actor, d_actor, d_shared, length);
    back_through(critic, d_critic, d_hidden, length);  // as spare room
    for (int t = 0; t < length; ++t) {
      EACH(j, UV) d_shared[t][j] = through_relu(j, shared_out[t][j], d_shared[t][j] + d_hidden[t][j]);
    }
    back_through(shared, d_shared, d_hidden, length);
  }

  NOINLINE void back_through_time(int length) {
    Vec from_later[1][UV] = {}, d_cell[UV] = {};
    for (int t = length - 1; t >= 0; --t) {
      EACH(j, UV) from_later[0][j] += d_hidden[t][j];
      differentiate(memory[t + 1], from_later[0], d_cell, d_gates[t]);
      if (t > 0) recurrent.dots<H>(d_gates[t], from_later, t % 2);
    }
  }

 public:
  // The caller fills in `inputs`, and before `backward` the two gradients, whose spare lanes must be zero.
  Vec inputs[kSteps][IV], logits[kSteps][AV], d_logits[kSteps][AV], d_value[kSteps][1];
  float values[kSteps];

  // Starts a segment from a blank memory, or else from where a whole segment has just ended.
  void begin(bool blank) {
    starts_blank = blank;
    memory[0] = blank ? kStart : memory[U];
    EACH(j, HV) hidden[0][j] = memory[0].hidden[j];
  }

  // Takes in `inputs[t]`, and computes `logits[t]`.
  NOINLINE void step(int t) {
    end_with_one<I>(inputs[t]);
    step_lstm(t);
    dense(shared, hidden[t + 1], rows<1>(shared_out, t));
    dense(actor, shared_out[t], rows<1>(actor_out, t));
    const auto part = [&](int j) -> Vec(&)[1][1] { return reinterpret_cast<Vec(&)[1][1]>(logits[t][j]); };
    for (int j = 0; j < A / L; ++j) policy.dots<L>(actor_out[t], part(j), false, j * L);
    if constexpr (A % L > 0) policy.dots<A % L>(actor_out[t], part(A / L), false, A / L * L);
  }

  // Computes the `values` of the first `length` steps.
  NOINLINE void criticise(int length) {
    for (int t = 0; t < length; t += G) dense(critic, shared_out[t], rows<G>(critic_out, t));
    for (int t = 0; t < length; ++t) {
      Vec sum = {};
      EACH(j, HV) sum += critic_out[t][j] * value.row(0)[j];
      values[t] = sum_of_lanes(sum);
    }
  }

  void backward(int length) { back_through_heads(length), back_through_time(length); }

  // Calls body(layer, the factors of its gradient over the first `length` steps).
  template <typename Body>
  INLINE void each_layer(int length, Body body) {
    const int skip = starts_blank;
    body(value, Factors<1, HV>{d_value[0], critic_out[0], length});
    body(policy, Factors<AV, HV>{d_logits[0], actor_out[0], length});
    body(critic, Factors<HV, UV>{shared_out[0], d_critic[0], length});
    body(actor, Factors<HV, UV>{shared_out[0], d_actor[0], length});
    body(shared, Factors<HV, UV>{hidden[1], d_shared[0], length});
    body(input, Factors<IV, kGateRoom>{inputs[0], d_gates[0], length});
    body(recurrent, Factors<HV, kGateRoom>{hidden[skip], d_gates[0] + skip * kGateRoom, length - skip});
  }

  // Calls visit(layer, row, column, offset, count) on each stretch of a flat array of weights. That holds the
  // layers in the order of their names, each with its bias before its kernel.
  template <typename Visit>
  void each_stretch(Visit visit) {
    size_t offset = 0;
    const auto bias_first = [](int k, int rows) { return (k + rows) % (rows + 1); };
    const auto square = [&](auto& layer) {
      for (int k = 0; k <= H; ++k, offset += H) visit(layer, bias_first(k, H), 0, offset, H);
    };
    const auto transposed = [&](auto& layer) {
      for (int k = 0; k <= H; ++k) {
        for (int r = 0; r < layer.kRows; ++r) visit(layer, r, bias_first(k, H), offset++, 1);
      }
    };
    const auto gates = [&](auto& layer, int row) {
      each_stretch_of_gates([&](int ours, int theirs, int count) { visit(layer, row, ours, offset + theirs, count); });
      offset += 4 * H;
    };
    square(actor);
    for (int k = 0; k <= I; ++k) gates(input, bias_first(k, I));
    for (int k = 0; k < H; ++k) gates(recurrent, k);
    square(critic), transposed(policy), square(shared), transposed(value);
  }

  // Calls copy(ours, theirs, count) on each stretch of the run's weights and moments.
  template <typename Copy>
  void transfer(const Run& run, Copy copy) {
    each_stretch([&](auto& layer, int row, int column, size_t at, int count) {
      copy(floats(layer.state[row]) + column, run.weights + at, count);
      copy(floats(layer.state[layer.kRows + row]) + column, run.mean + at, count);
      copy(floats(layer.state[2 * layer.kRows + row]) + column, run.square + at, count);
    });
  }
};

}  // namespace
