// Trains one actor-critic on a block of updates: it acts, differentiates, clips and steps, as `A2C` does.
#pragma once

#include "network.h"

namespace {

class Trainer {
  Network network;
  int actions[U];
  float rewards[U];

  // Only the last update of a call gives its diagnostics, from these sums over its steps.
  bool is_last;
  Sums sums;

  // Where an episode has got to. `state` is negative once it has ended.
  struct Position {
    int time, state, action;
    float reward;
  };

  INLINE void observe(const Episodes& episode, const Position& now, int t) {
    EACH(j, IV) network.inputs[t][j] = Vec{};
    float* x = floats(network.inputs[t]);
    std::memcpy(x, (*episode.observations)[now.time][now.state], OBSERVED * sizeof(float));
    if (now.time == 0) {
      if (FEEDBACK) x[I - 1] = 1;
      return;
    }
    const auto feed_back = [&](int action_slot, int reward_slot) {
      x[action_slot + now.action] = 1;
      x[reward_slot] = now.reward;
    };
    if (ACTION_SLOT >= 0) feed_back(ACTION_SLOT, REWARD_SLOT);
    if (FEEDBACK) feed_back(OBSERVED, OBSERVED + A);
  }

  // Asks for the tables that this step and the next will read, which no cache near the core holds yet.
  static INLINE void prefetch(const Episodes& episode, const Position& now) {
    __builtin_prefetch((*episode.gumbels)[now.time] + A - 1);
    __builtin_prefetch((*episode.rewards)[now.time][now.state] + A - 1);
    __builtin_prefetch((*episode.successors)[now.time][now.state] + A - 1);
    if (now.time + 1 < T) __builtin_prefetch((*episode.observations)[now.time + 1][now.state] + OBSERVED - 1);
  }

  // Plays one segment, and returns its length. Every value that its loss needs is then ready.
  NOINLINE int play(const Episodes& episode, Position& now) {
    network.begin(now.time == 0);
    int t = 0;
    for (; t < U && now.state >= 0; ++t) {
      observe(episode, now, t);
      prefetch(episode, now);
      network.step(t);
      const float *logits = floats(network.logits[t]), *gumbels = (*episode.gumbels)[now.time];
      int action = 0;
      float best = logits[0] + gumbels[0];
      for (int a = 1; a < A; ++a) {
        const float score = logits[a] + gumbels[a];
        action += (a - action) & -int(score > best);  // no branch, since none could be predicted
        best = std::max(best, score);
      }
      actions[t] = action;
      rewards[t] = (*episode.rewards)[now.time][now.state][action];
      const int successor = (*episode.successors)[now.time][now.state][action];
      now = {now.time + 1, now.time + 1 < T ? successor : -1, action, rewards[t]};
    }
    const bool goes_on = U < T && now.state >= 0;
    if (goes_on) observe(episode, now, t), network.step(t);
    network.criticise(t + goes_on);
    return t;
  }

  // Leaves the gradient of step t's loss in its logits.
  INLINE void differentiate_policy(int t, float advantage, float entropy_weight, float scale) {
    Vec *logits = network.logits[t], *d_logits = network.d_logits[t];
    float largest = floats(logits)[0];
    for (int a = 1; a < A; ++a) largest = std::max(largest, floats(logits)[a]);
    Vec total = {}, weighted = {};
    for (int j = 0; j < AV; ++j) {
      logits[j] -= largest;
      Vec power[] = {kLog2E * logits[j]};
      powers_of_two(power, {0});
      d_logits[j] = first(A - j * L, power[0]);
      total += d_logits[j], weighted += d_logits[j] * logits[j];
    }
    const float sum = sum_of_lanes(total), mean_logit = sum_of_lanes(weighted) / sum;
    for (int j = 0; j < AV; ++j) {
      const int at = actions[t] - j * L;
      const Vec chosen = first(at + 1, splat(1)) - first(at, splat(1)), policy = d_logits[j] / sum;
      d_logits[j] = scale * (advantage * (policy - chosen) + entropy_weight * policy * (logits[j] - mean_logit));
    }
    if (is_last) sums.entropy += std::log(sum) - mean_logit;
  }

  NOINLINE void score(int length, bool goes_on, const Settings& settings) {
    const float scale = kGradientScale / BATCH;
    float next_value = goes_on ? network.values[length] : 0, advantage = 0;
    for (int t = length - 1; t >= 0; --t) {
      const float error = rewards[t] + settings.discount * next_value - network.values[t];
      advantage = error + settings.discount * settings.gae_lambda * advantage;
      next_value = network.values[t];
      network.d_value[t][0] = Vec{-2 * scale * settings.value_weight * advantage};
      differentiate_policy(t, advantage, settings.entropy_weight, scale);
      if (!is_last) continue;
      const double error_of_value = advantage, target = advantage + network.values[t];
      sums.steps += 1, sums.advantage += error_of_value, sums.squared_advantage += error_of_value * error_of_value;
      sums.target += target, sums.squared_target += target * target;
    }
  }

  // Of the stored gradient.
  float gradient_norm() {
    float squares = 0;
    network.each_layer(0, [&](auto& layer, auto) { squares += layer.squared_norm(); });
    if (!std::isinf(squares)) return std::sqrt(squares);
    double huge = 0;
    network.each_layer(0, [&](auto& layer, auto) { huge += layer.huge_squared_norm(); });
    return std::sqrt(huge);
  }

  Diagnostics diagnostics() {
    const double residual = sums.squared_advantage - sums.advantage * sums.advantage / sums.steps;
    const double total = sums.squared_target - sums.target * sums.target / sums.steps;
    return {float(sums.entropy / sums.steps), total > 0 ? float(1 - residual / total) : NAN,
            gradient_norm() / kGradientScale, float(sums.squared_advantage / sums.steps)};
  }

  // Plays each segment of a batch, passes back through it, and calls body(length, is the first, ends its episode).
  template <typename Body>
  INLINE void each_segment(const Episodes& batch, int size, const Settings& settings, Body body) {
    sums = {};
    for (int e = 0; e < size; ++e) {
      const Episodes episode = batch.from(e);
      for (Position now = {0, *episode.start, 0, 0}; now.state >= 0;) {
        const bool is_first = e == 0 && now.time == 0;
        const int length = play(episode, now);
        score(length, U < T && now.state >= 0, settings);
        network.backward(length);
        body(length, is_first, now.state < 0);
      }
    }
  }

  void accumulate(int length, bool afresh) {
    network.each_layer(length, [&](auto& layer, auto factors) { layer.accumulate(factors, afresh); });
  }

  // The last update of a call always stores its gradient, for `diagnostics`.
  void update(const Episodes& batch, int size, const Settings& settings) {
    const Update rates = Update::of(settings.rates);
    const float limit = kGradientScale * settings.max_gradient_norm;
    bool at_once = false;
    each_segment(batch, size, settings, [&](int length, bool is_first, bool ends) {
      // A gradient that is whole, and surely too small to clip, need not be stored.
      if (is_first && size == 1 && ends) {
        float bound = 0;
        network.each_layer(length, [&](auto& layer, auto factors) { bound += layer.bound(factors); });
        at_once = std::sqrt(bound) < limit;
      }
      if (!at_once || is_last) accumulate(length, is_first);
      if (at_once) network.each_layer(length, [&](auto& layer, auto factors) { layer.learn_at_once(factors, rates); });
    });
    if (at_once) return;
    const float norm = gradient_norm(), scale = norm < limit ? 1 : limit / norm;
    network.each_layer(0, [&](auto& layer, auto) { layer.apply_gradients(scale, rates); });
  }

 public:
  // The object must start as zeros: the padding lanes rely on it.
  void train(const Run& run) {
    [[maybe_unused]] FlushDenormals flush;
    network.transfer(run, [](float* ours, float* theirs, int count) { std::copy_n(theirs, count, ours); });
    for (int n = 0; n < run.count; ++n) {
      is_last = n + 1 == run.count;
      update(run.episodes.from(size_t(n) * BATCH), run.sizes[n], run.settings[n]);
    }
    network.transfer(run, [](float* ours, float* theirs, int count) { std::copy_n(ours, count, theirs); });
    *run.diagnostics = diagnostics();
  }

  // The gradient of one batch's loss, for a learner that takes its own steps.
  Sums differentiate(const float* weights, const Episodes& batch, int size, const Settings& settings,
                             float* gradient) {
    [[maybe_unused]] FlushDenormals flush;
    network.each_stretch([&](auto& layer, int row, int column, size_t at, int count) {
      std::copy_n(weights + at, count, floats(layer.state[row]) + column);
    });
    is_last = true;
    each_segment(batch, size, settings, [&](int length, bool is_first, bool) { accumulate(length, is_first); });
    network.each_stretch([&](auto& layer, int row, int column, size_t at, int count) {
      const float* scaled = floats(layer.gradient[row]) + column;
      for (int i = 0; i < count; ++i) gradient[at + i] = scaled[i] * (1 / kGradientScale);
    });
    return sums;
  }
};

}  // namespace
