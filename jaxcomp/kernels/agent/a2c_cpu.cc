// The XLA handler of the fused actor-critic kernel. kernel.py describes the arguments.
#include "../common/threads.h"
#include "a2c.h"

namespace {

// The first four arguments alias the results.
ffi::Error train(ffi::ThreadPool pool, bool threaded, Floats, Floats, Floats, Floats, Floats observations,
                 Floats rewards, Integers successors, Integers start, Floats gumbels, Floats settings, Integers sizes,
                 Integers counts, Result weights, Result mean, Result square, Result diagnostics) {
  const size_t runs = counts.element_count(), block = sizes.dimensions()[1], places = runs * block * BATCH * T * S;
  if (weights->element_count() != runs * kParameters || rewards.element_count() != places * A ||
      observations.element_count() != places * OBSERVED) {
    return wrong_sizes();
  }
  Call call{runs, block, weights->typed_data(), mean->typed_data(), square->typed_data()};
  point(call.diagnostics, *diagnostics);
  point(call.episodes.observations, observations), point(call.episodes.rewards, rewards);
  point(call.episodes.successors, successors), point(call.episodes.start, start);
  point(call.episodes.gumbels, gumbels);
  point(call.settings, settings), point(call.sizes, sizes), point(call.counts, counts);
  return train_all<Trainer>(pool, threaded, call);
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(handler, train,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Attr<bool>("threaded")
                                  .Arg<Floats>()    // weights
                                  .Arg<Floats>()    // mean
                                  .Arg<Floats>()    // square
                                  .Arg<Floats>()    // diagnostics
                                  .Arg<Floats>()    // observations
                                  .Arg<Floats>()    // rewards
                                  .Arg<Integers>()  // successors
                                  .Arg<Integers>()  // start
                                  .Arg<Floats>()    // gumbels
                                  .Arg<Floats>()    // settings
                                  .Arg<Integers>()  // sizes
                                  .Arg<Integers>()  // counts
                                  .Ret<Floats>()
                                  .Ret<Floats>()
                                  .Ret<Floats>()
                                  .Ret<Floats>());
