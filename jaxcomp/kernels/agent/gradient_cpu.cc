// The XLA handler that gives one batch's gradient. gradient.py describes the arguments.
#include "../common/threads.h"
#include "a2c.h"

namespace {

ffi::Error play(Floats weights, Floats observations, Floats rewards, Integers successors, Integers start,
                Floats gumbels, Floats settings, Integers size, Result gradient, Result sums) {
  constexpr size_t places = size_t(BATCH) * T * S;
  if (weights.element_count() != kParameters || rewards.element_count() != places * A ||
      observations.element_count() != places * OBSERVED) {
    return wrong_sizes();
  }
  const std::unique_ptr<Trainer> trainer(new (std::nothrow) Trainer());
  if (!trainer) return out_of_memory();
  Episodes batch;
  point(batch.observations, observations), point(batch.rewards, rewards), point(batch.successors, successors);
  point(batch.start, start), point(batch.gumbels, gumbels);
  const Settings* chosen;
  point(chosen, settings);
  const Sums found =
      trainer->differentiate(weights.typed_data(), batch, *size.typed_data(), *chosen, gradient->typed_data());
  const double all[] = {found.entropy, found.steps, found.advantage, found.squared_advantage,
                        found.steps,   found.target, found.squared_target};
  std::copy(std::begin(all), std::end(all), sums->typed_data());
  return ffi::Error::Success();
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(handler, play,
                              ffi::Ffi::Bind()
                                  .Arg<Floats>()    // weights
                                  .Arg<Floats>()    // observations
                                  .Arg<Floats>()    // rewards
                                  .Arg<Integers>()  // successors
                                  .Arg<Integers>()  // start
                                  .Arg<Floats>()    // gumbels
                                  .Arg<Floats>()    // settings
                                  .Arg<Integers>()  // size
                                  .Ret<Floats>()
                                  .Ret<Floats>());
