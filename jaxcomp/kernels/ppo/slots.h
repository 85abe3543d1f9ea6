// The core `slots` of cores/slots.py. Its backward pass undoes the writes one by one, and reads again.
#pragma once

#include <cmath>

#include "sizes.h"

namespace {

class Slots {
  static constexpr int U = SLOT_SIZE, P = padded(U), W = padded(U + 1), R = padded(READER_SIZE);
  static constexpr float kGain = LOGIT_GAIN;
  // The reader takes this many agents at once, so that its rows stay in the nearest cache.
  static constexpr int G = [] {
    int agents = std::clamp(96 / A, 1, B);
    while (B % agents) --agents;
    return agents;
  }();
  static constexpr int M = G * A;

  Dense<U + 2, U, 2> writer;
  Dense<U + 1, READER_SIZE, 1, false> first;
  Dense<kClocks, READER_SIZE> clock;
  Dense<READER_SIZE, READER_SIZE, 1, false> second;
  Dense<READER_SIZE, READER_SIZE> pooled;
  Weights<2, READER_SIZE> last;
  Dense<U + 1, READER_SIZE> judge;
  Weights<1, READER_SIZE> verdict;

  // A slot holds its units, and then its doubt.
  float memory[B][kPairs][W], d_memory[B][kPairs][W];
  struct Write {
    float inputs[B][padded(U + 2)], gates[B][2 * P];
  } writes[T];
  float d_gates[B][2 * P], d_inputs[B][padded(U + 2)];
  float row[M][W], lower[M][R], upper[M][R], pool[G][R], shift[G][R];
  float d_row[M][W], d_lower[M][R], d_upper[M][R], d_pool[G][R], d_shift[G][R];
  float scores[2][padded(M)], clocks[G][kClocks];
  // The worth of each state and their sum. A worth's gradient is what the sum's has gained since its state's next write.
  float worth[B][SEEN_STATES], total[B], d_total[B], d_claimed[B][SEEN_STATES];
  int32_t counts[B][kPairs];
  float logarithms[T + 1], doubts[T + 1];

  template <typename Body>
  void each_part(Body body) {
    body(writer), body(first), body(clock), body(second), body(pooled), body(last);
    if (SEEN_STATES > 1) body(judge), body(verdict);
  }

  static INLINE Vec units_only(int j, Vec v) { return ::first(U - j, v); }

  void write(const Seen& seen, Write& now) {
    for (int b = 0; b < B; ++b) {
      const int pair = seen.played[b];
      std::memcpy(now.inputs[b], memory[b][pair], 4 * W);
      now.inputs[b][U] = logarithms[counts[b][pair]], now.inputs[b][U + 1] = seen.reward[b];
    }
    writer.forward(now.inputs, now.gates);
    each_vector<B, P>(VECTOR(b, j) {
      float* slot = memory[b][seen.played[b]] + j;
      Vec z[] = {load(now.gates[b] + j), load(now.gates[b] + P + j)};
      squash<0b10>(z);
      store(now.gates[b] + j, z[0]), store(now.gates[b] + P + j, z[1]);
      store(slot, load(slot) + z[0] * (2 * z[1] - load(slot)));
    });
    for (int b = 0; b < B; ++b) memory[b][seen.played[b]][U] = doubts[++counts[b][seen.played[b]]];
  }

  void unwrite(const Seen& seen, const Write& now) {
    clear(d_inputs);
    each_vector<B, P>(VECTOR(b, j) {
      const Vec d = units_only(j, load(d_memory[b][seen.played[b]] + j)), before = units_only(j, load(now.inputs[b] + j));
      const Vec rate = load(now.gates[b] + j), candidate = load(now.gates[b] + P + j);
      store(d_gates[b] + j, d * (2 * candidate - before) * rate * (1 - rate));
      store(d_gates[b] + P + j, d * rate * 2 * (1 - candidate * candidate));
      store(d_inputs[b] + j, d * (1 - rate)), store(memory[b][seen.played[b]] + j, before);
    });
    writer.backward(now.inputs, d_gates, d_inputs);
    for (int b = 0; b < B; ++b) {
      const int pair = seen.played[b];
      std::memcpy(d_memory[b][pair], d_inputs[b], 4 * W);
      memory[b][pair][U] = doubts[--counts[b][pair]];
    }
  }

  // Calls body(agent, j, first row) for each vector of the reader's units.
  template <typename Body>
  static INLINE void each_agent(Body body) {
    each_vector<G, R>(VECTOR(g, j) { body(g, j, g * A); });
  }

  // Takes the slots of `states[agent]` through `layer`, `shift` and a ReLU into `lower`, and their maximum into `pool`.
  template <typename Layer>
  void enter(const Layer& layer, const int32_t* states, int top) {
    for (int g = 0; g < G; ++g) std::memcpy(row[g * A], memory[top + g][states[top + g] * A], 4 * A * W);
    layer.forward(row, lower);
    each_agent([&](int g, int j, int r) {
      Vec most = {};
      for (int a = r; a < r + A; ++a) {
        const Vec y = larger(Vec{}, load(lower[a] + j) + load(shift[g] + j));
        store(lower[a] + j, y), most = larger(most, y);
      }
      store(pool[g] + j, most);
    });
  }

  // Its backward pass, from `d_lower` and `d_pool` to `d_shift` and `d_memory`. JAX shares a maximum's gradient
  // among equal slots, and this gives it to the first of them, which does the same to their shared weights.
  template <typename Layer>
  void leave(Layer& layer, const int32_t* states, int top) {
    each_agent([&](int g, int j, int r) {
      Vec unclaimed = load(d_pool[g] + j), d_sum = {};
      for (int a = r; a < r + A; ++a) {
        const Vec y = load(lower[a] + j), share = (Vec)((Ints)unclaimed & (y == load(pool[g] + j)));
        const Vec d = where_positive(y, load(d_lower[a] + j) + share);
        store(d_lower[a] + j, d), unclaimed -= share, d_sum += d;
      }
      store(d_shift[g] + j, d_sum);
    });
    clear(d_row), layer.backward(row, d_lower, d_row);
    for (int g = 0; g < G; ++g) {
      const auto to = d_memory[top + g] + states[top + g] * A;
      each_vector<A, W>(VECTOR(a, j) { add_to(to[a] + j, load(d_row[g * A + a] + j)); });
    }
  }

  // Renews the worth of the states just written, for the G agents from `top`.
  void weigh(const Seen& seen, int top) {
    clear(shift), enter(judge, seen.last_state, top);
    for (int g = 0, b = top; g < G; ++g, ++b) {
      float now = 0;
      for (int j = 0; j < R; ++j) now += pool[g][j] * verdict.w[0][j];
      total[b] += now - std::exchange(worth[b][seen.last_state[b]], now);
    }
  }

  void unweigh(const Seen& seen, int top) {
    clear(shift), enter(judge, seen.last_state, top), clear(d_lower), clear(d_pool);
    for (int g = 0, b = top; g < G; ++g, ++b) {
      const float d = d_total[b] - std::exchange(d_claimed[b][seen.last_state[b]], d_total[b]);
      verdict.add_row(0, d, d_pool[g]), verdict.learn_row(0, d, pool[g]);
    }
    leave(judge, seen.last_state, top);
  }

  // Fills `scores` for the G agents from `top`.
  void read(const Seen& seen, int top) {
    std::memcpy(clocks, seen.clocks[top], sizeof clocks);
    clock.forward(clocks, shift), enter(first, seen.state, top);
    pooled.forward(pool, shift), second.forward(lower, upper);
    each_agent([&](int g, int j, int r) {
      for (int a = r; a < r + A; ++a) store(upper[a] + j, larger(Vec{}, load(upper[a] + j) + load(shift[g] + j)));
    });
    for (int r = 0; r < M; r += L) {
      EACH(k, 2) {
        Vec sums[L] = {};
        EACH(i, L) EACH(j, R / L) {
          const int a = std::min(r + i, M - 1);
          sums[i] += (load(lower[a] + j * L) + load(upper[a] + j * L)) * load(last.w[k] + j * L);
        }
        store(scores[k] + r, lane_sums(sums));
      }
    }
  }

  INLINE int most_valued(int g) const { return std::max_element(scores[1] + g * A, scores[1] + (g + 1) * A) - scores[1]; }

  void unread(const Seen& seen, int top, const Outputs& d_outputs) {
    read(seen, top);
    int best[G];
    for (int g = 0; g < G; ++g) best[g] = most_valued(g);
    each_agent([&](int g, int j, int r) {
      const float* d = d_outputs[top + g];
      Vec d_last = {}, d_sum = {};
      for (int a = r; a < r + A; ++a) {
        const float d_logit = kGain * d[a - r], d_value = a == best[g] ? d[kValue] : 0;
        const Vec d_each = d_logit * load(last.w[0] + j) + d_value * load(last.w[1] + j);
        const Vec d_above = where_positive(load(upper[a] + j), d_each);
        store(d_lower[a] + j, d_each), store(d_upper[a] + j, d_above);
        d_last += d_logit * (load(lower[a] + j) + load(upper[a] + j)), d_sum += d_above;
      }
      add_to(last.gradient[0] + j, d_last), store(d_shift[g] + j, d_sum);
      add_to(last.gradient[1] + j, d[kValue] * (load(lower[best[g]] + j) + load(upper[best[g]] + j)));
    });
    clear(d_pool), second.backward(lower, d_upper, d_lower), pooled.backward(pool, d_shift, d_pool);
    leave(first, seen.state, top), clock.learn(clocks, d_shift);
  }

 public:
  void start(const float*& weights) {
    each_part([&](auto& part) { part.read(weights); });
    for (int n = 0; n <= T; ++n) logarithms[n] = std::log1p(float(n)), doubts[n] = 1 / std::sqrt(1.f + n);
    clear(memory), clear(d_memory), clear(counts), clear(worth), clear(total), clear(d_total), clear(d_claimed);
    for (auto& slots : memory) {
      for (auto& slot : slots) slot[U] = 1;
    }
  }

  void forward(int t, const Seen& seen, Outputs& outputs) {
    if (t > 0) write(seen, writes[t]);
    for (int top = 0; top < B; top += G) {
      if (t > 0 && SEEN_STATES > 1) weigh(seen, top);
      read(seen, top);
      for (int g = 0; g < G; ++g) {
        for (int a = 0; a < A; ++a) outputs[top + g][a] += kGain * scores[0][g * A + a];
        outputs[top + g][kValue] += scores[1][most_valued(g)] + total[top + g] / SEEN_STATES;
      }
    }
  }

  void backward(int t, const Seen& seen, const Outputs& d_outputs) {
    for (int b = 0; b < B; ++b) d_total[b] += d_outputs[b][kValue] / SEEN_STATES;
    for (int top = 0; top < B; top += G) {
      unread(seen, top, d_outputs);
      if (t > 0 && SEEN_STATES > 1) unweigh(seen, top);
    }
    if (t > 0) unwrite(seen, writes[t]);
  }

  void write_gradient(float*& to) {
    each_part([&](auto& part) { part.write_gradient(to); });
  }
};

}  // namespace
