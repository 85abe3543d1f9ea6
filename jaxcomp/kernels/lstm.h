// Trains one lookup network on a block of episodes, with one Adam update after each.
#pragma once

#include <cmath>

#include "call.h"
#include "matrix.h"

namespace {

// Widths in vectors. A layer's outputs end with a lane that holds 1, which meets the next layer's bias.
constexpr int ZV = vectors(4 * H), HV = vectors(H + 1), SV = vectors(S + 1), OV = vectors(O);
// The gates of each vector of units lie together, with no padding, so only the last units' are unaligned.
constexpr int units_in(int j) { return std::min(L, H - j * L); }
constexpr int gate_at(int j, int gate) { return 4 * j * L + gate * units_in(j); }
constexpr int kGateRoom = vectors(gate_at(HV - 1, 3) + L);  // whole-vector access may pass the gates' end
// Episodes that share stale weights pass through them together, so that each weight is loaded once for all.
constexpr int G = std::min(STALENESS, 4);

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

class Trainer {
  Matrix<kRows, ZV> lstm;
  Matrix<S, HV> middle;  // these two are stored transposed, since they are narrow
  Matrix<O, SV> output;

  // Derivatives of the cell state by gates i, f and g, of the hidden state by gate o and by the cell
  // state, and of the cell state by its predecessor.
  struct Slopes {
    Vec i, f, g, o, cell, carry;
  };
  struct Answer {
    int step;
    Vec hidden[1][HV], middle[1][SV], logits[1][OV], d_logits[1][OV], d_middle[1][SV];
  };
  struct Episode {
    const int32_t *inputs, *targets;
    int length, answer_count;
    int previous[T + 1];  // the output token fed in on each step, or -1
    Answer answers[T];
    Slopes slopes[T][HV];
  } episodes[G];
  Vec hidden[G][T][HV], d_gates[G][T][kGateRoom];
  const Vec* terms[G][kRows - H][T];  // for each one-hot row, the gates' gradients on the steps that used it

  NOINLINE void cell_forward(int e, int t, const float* sums, Vec* cell) {
    for (int j = 0; j < HV; ++j) {
      Vec gates[4];
      EACH(k, 4) gates[k] = load(sums + gate_at(j, k));
      squash<0b0100>(gates);
      const Vec i = gates[0], f = gates[1], g = gates[2], o = gates[3];
      const Vec kept = f * cell[j], added = i * g;
      cell[j] = kept + added;
      episodes[e].slopes[t][j] = {added - added * i, kept - kept * f, i - added * g, o, o, f};
    }
    tiles<HV, 4>(TILE(start, n) {
      Vec squashed[n];
      EACH(j, n) squashed[j] = cell[start + j];
      squash<0b1111>(squashed);
      EACH(j, n) {
        Slopes& slopes = episodes[e].slopes[t][start + j];
        const Vec o = slopes.o, h = o * squashed[j];
        hidden[e][t][start + j] = h;
        slopes.o = h - h * o;
        slopes.cell = o - h * squashed[j];
      }
    });
    end_with_one<H>(hidden[e][t]);
  }

  // Computes the logits of step t, and returns the likeliest token.
  NOINLINE int answer(int e, int t) {
    Answer& a = episodes[e].answers[episodes[e].answer_count++];
    a.step = t;
    EACH(j, HV) a.hidden[0][j] = hidden[e][t][j];
    middle.dots<S>(a.hidden[0], a.middle);
    squash<0>(a.middle[0]);
    end_with_one<S>(a.middle[0]);
    output.dots<O>(a.middle[0], a.logits);
    const float* logits = floats(a.logits[0]);
    return std::max_element(logits, logits + O) - logits;
  }

  int longest() const {
    int length = 0;
    for (const Episode& episode : episodes) length = std::max(length, episode.length);
    return length;
  }

  NOINLINE void forward() {
    Vec cells[G][HV] = {}, products[G][ZV] = {}, sums[kGateRoom] = {};
    static constexpr Vec zeros[ZV] = {};
    for (int t = 0; t < longest(); ++t) {
      // Step 0 starts from zeros. Later steps walk the matrix in alternate directions, so that each
      // starts on the part that the last one left in the first-level cache.
      if (t > 0) lstm.combine<H, T * HV>(hidden[0][t - 1], products, t % 2);
      for (int e = 0; e < G; ++e) {
        Episode& episode = episodes[e];
        if (t >= episode.length) continue;
        const Vec *by_input = lstm.row(H + episode.inputs[t]), *bias = lstm.row(kBias);
        const Vec* by_output = episode.previous[t] < 0 ? zeros : lstm.row(H + I + episode.previous[t]);
        for (int j = 0; j < ZV; ++j) sums[j] = (products[e][j] + bias[j]) + (by_input[j] + by_output[j]);
        cell_forward(e, t, floats(sums), cells[e]);
      }
      for (int e = 0; e < G; ++e) {
        Episode& episode = episodes[e];
        if (t >= episode.length) continue;
        const int target = episode.targets[t], said = target < 0 ? -1 : answer(e, t);
        episode.previous[t + 1] = TEACHER ? target : said;
        if (STOP_AT_ERROR && said != target) episode.length = t + 1;
      }
    }
  }

  // Leaves exp(logits - largest) in `out`, and returns their sum.
  static INLINE float exponentials(const Answer& a, Vec (&out)[OV], float& largest) {
    largest = *std::max_element(floats(a.logits[0]), floats(a.logits[0]) + O);
    EACH(j, OV) out[j] = kLog2E * (a.logits[0][j] - largest);
    constexpr float offsets[OV] = {};
    powers_of_two(out, offsets);
    EACH(j, OV) out[j] = first(O - j * L, out[j]);
    float total = 0;
    for (int k = 0; k < O; ++k) total += floats(out)[k];
    return total;
  }

  static float loss(const Episode& episode) {
    float sum = 0, largest;
    Vec unused[OV];
    for (int n = 0; n < episode.answer_count; ++n) {
      const Answer& a = episode.answers[n];
      const float total = exponentials(a, unused, largest);
      sum += std::log(total) + (largest - floats(a.logits[0])[episode.targets[a.step]]);
    }
    return sum;
  }

  INLINE void answer_backward(Answer& a, int target) {
    float largest;
    const float total = exponentials(a, a.d_logits[0], largest);
    for (int j = 0; j < OV; ++j) {
      const Vec hot = first(target - j * L + 1, splat(1)) - first(target - j * L, splat(1));
      a.d_logits[0][j] = kGradientScale * (a.d_logits[0][j] / total - hot);
    }
    output.combine<O>(a.d_logits[0], a.d_middle);
    for (int j = 0; j < SV; ++j) a.d_middle[0][j] *= a.middle[0][j] * (1.f - a.middle[0][j]);
  }

  NOINLINE void backward() {
    Vec d_hidden[G][HV] = {}, d_cells[G][HV] = {};
    int answers_left[G];
    for (int e = 0; e < G; ++e) {
      Episode& episode = episodes[e];
      answers_left[e] = episode.answer_count;
      for (int n = 0; n < episode.answer_count; ++n) {
        answer_backward(episode.answers[n], episode.targets[episode.answers[n].step]);
      }
    }
    for (int t = longest() - 1; t >= 0; --t) {
      for (int e = 0; e < G; ++e) {
        Episode& episode = episodes[e];
        if (t >= episode.length) continue;
        Vec dh[1][HV] = {};
        if (episode.targets[t] >= 0) middle.combine<S>(episode.answers[--answers_left[e]].d_middle[0], dh);
        keep<H>(dh[0]);
        EACH(j, HV) {
          const Slopes& slopes = episode.slopes[t][j];
          const Vec h = t + 1 < episode.length ? dh[0][j] + d_hidden[e][j] : dh[0][j];
          const Vec c = d_cells[e][j] + h * slopes.cell;
          const Vec gates[] = {c * slopes.i, c * slopes.f, c * slopes.g, h * slopes.o};
          EACH(k, 4) store(floats(d_gates[e][t]) + gate_at(j, k), gates[k]);
          d_cells[e][j] = c * slopes.carry;
        }
      }
      if (t > 0) lstm.dots<H, T * kGateRoom>(d_gates[0][t], d_hidden, t % 2);
    }
  }

  NOINLINE void learn_read_out(int group, const Update* rates) {
    int counts[G];
    for (int e = 0; e < group; ++e) counts[e] = episodes[e].answer_count;
    const Answer& a = episodes[0].answers[0];
    constexpr int step = sizeof(Answer) / sizeof(Vec), episode = sizeof(Episode) / sizeof(Vec);
    output.learn<O, step, step, episode, episode>(a.d_logits[0], a.middle[0], group, counts, rates);
    middle.learn<S, step, step, episode, episode>(a.d_middle[0], a.hidden[0], group, counts, rates);
  }

  NOINLINE void learn_one_hot(int group, const Update* rates) {
    int counts[G][kRows - H] = {};
    for (int e = 0; e < group; ++e) {
      const Episode& episode = episodes[e];
      for (int t = 0; t < episode.length; ++t) {
        const auto saw = [&](int r) { terms[e][r][counts[e][r]++] = d_gates[e][t]; };
        saw(episode.inputs[t]), saw(kBias - H);
        if (episode.previous[t] >= 0) saw(I + episode.previous[t]);
      }
    }
    for (int r = 0; r < kRows - H; ++r) {
      for (int e = 0; e < group; ++e) lstm.learn_row(H + r, counts[e][r], terms[e][r], rates[e]);
    }
  }

  NOINLINE void learn_recurrent(int group, const Update* rates) {
    int counts[G];
    for (int e = 0; e < group; ++e) counts[e] = episodes[e].length - 1;
    lstm.learn<H, HV, kGateRoom, T * HV, T * kGateRoom>(hidden[0][0], d_gates[0][T > 1], group, counts, rates);
  }

  // Calls copy(ours, theirs, count) on each stretch of parameters of the run's flat arrays.
  template <typename Copy>
  void transfer(const Run& run, Copy copy) {
    auto all = [&](auto& matrix, int row, int column, int offset, int count) {
      copy(floats(matrix.state[row]) + column, run.weights + offset, count);
      copy(floats(matrix.state[matrix.kRows + row]) + column, run.mean + offset, count);
      copy(floats(matrix.state[2 * matrix.kRows + row]) + column, run.square + offset, count);
      if (STALENESS > 1) copy(floats(matrix.stale[row]) + column, run.stale + offset, count);
    };
    int offset = 0;
    for (int k = 0; k < kRows * 4; ++k) {
      for (int j = 0; j < HV; offset += units_in(j++)) all(lstm, k / 4, gate_at(j, k % 4), offset, units_in(j));
    }
    for (int k = 0; k < (H + 1) * S; ++k) all(middle, k % S, k / S, offset++, 1);
    for (int k = 0; k < (S + 1) * O; ++k) all(output, k % O, k / O, offset++, 1);
  }

 public:
  // The object must start as zeros: the padding lanes rely on it.
  void train(const Run& run) {
    [[maybe_unused]] FlushDenormals flush;
    transfer(run, [](float* ours, float* theirs, int count) { std::copy_n(theirs, count, ours); });
    for (int done = 0, group; done < run.count; done += group) {
      const int age = (run.first_episode + done) % STALENESS;
      if (STALENESS > 1 && age == 0) lstm.refresh(), middle.refresh(), output.refresh();
      group = std::min({G, STALENESS - age, run.count - done});
      for (int e = 0; e < G; ++e) {
        Episode& episode = episodes[e];
        episode.length = episode.answer_count = 0;
        if (e >= group) continue;
        episode.inputs = run.inputs + (done + e) * T;
        episode.targets = run.targets + (done + e) * T;
        episode.previous[0] = -1;
        for (int t = 0; t < T; ++t) episode.length = episode.targets[t] >= 0 ? t + 1 : episode.length;
      }
      forward();
      backward();
      Update rates[G];
      for (int e = 0; e < group; ++e) rates[e] = Update::of(run.rates[done + e]);
      learn_read_out(group, rates), learn_one_hot(group, rates), learn_recurrent(group, rates);
      if (done + group == run.count) *run.loss = loss(episodes[group - 1]);
    }
    transfer(run, [](float* ours, float* theirs, int count) { std::copy_n(ours, count, theirs); });
  }
};

}  // namespace
