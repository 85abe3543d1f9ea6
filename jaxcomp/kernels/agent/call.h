// The network's and the task's sizes, and the arrays of one call.
// The names in capitals are compile-time constants. kernel.py describes both.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../common/rates.h"

namespace {

constexpr int H = HIDDEN, A = ACTIONS, S = STATES, T = LENGTH, U = UNROLL;
// With feedback, the last action's one-hot, the last reward and a flag for the first step follow what is observed.
constexpr int I = OBSERVED + (FEEDBACK ? A + 2 : 0);
constexpr size_t kParameters = size_t(I + H + 1) * 4 * H + size_t(H + 1) * (3 * H + A + 1);

struct Settings {
  Rates rates;
  float entropy_weight, value_weight, discount, gae_lambda, max_gradient_norm;
};

struct Diagnostics {
  float entropy, explained_variance, gradient_norm, value_loss;
};

// Over the steps of a batch.
struct Sums {
  double steps, entropy, advantage, squared_advantage, target, squared_target;
};

// Episodes, one after another.
struct Episodes {
  const float (*observations)[T][S][OBSERVED];
  const float (*rewards)[T][S][A];
  const int32_t (*successors)[T][S][A];
  const int32_t* start;
  const float (*gumbels)[T][A];

  Episodes from(size_t e) const { return {observations + e, rewards + e, successors + e, start + e, gumbels + e}; }
};

// One run's share of the call's arrays.
struct Run {
  float *weights, *mean, *square;
  Diagnostics* diagnostics;
  Episodes episodes;
  const Settings* settings;
  const int32_t* sizes;
  int32_t count;
};

struct Call {
  size_t runs, block;
  float *weights, *mean, *square;
  Diagnostics* diagnostics;
  Episodes episodes;
  const Settings* settings;
  const int32_t *sizes, *counts;

  Run run(size_t r) const {
    const size_t at = r * kParameters, update = r * block;
    return {weights + at,      mean + at,      square + at, diagnostics + r, episodes.from(update * BATCH),
            settings + update, sizes + update, counts[r]};
  }
};

}  // namespace
