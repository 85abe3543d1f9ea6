// The XLA handler of the fused CPU kernel. learners/supervised/fused.py describes the arguments.
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <new>
#include <vector>

#include "xla/ffi/api/ffi.h"
#include "lstm.h"

namespace {

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;
using Integers = ffi::Buffer<ffi::S32>;
using Result = ffi::Result<Floats>;

// Threads claim runs one at a time. The caller works too and waits only for runs that a thread has
// claimed, so it cannot deadlock on a pool that is busy with other calls.
struct Queue {
  std::vector<Run> runs;
  std::atomic<size_t> claimed{0};
  std::mutex mutex;
  std::condition_variable finished;
  size_t done = 0;
  bool out_of_memory = false;

  void work() {
    for (size_t index; (index = claimed++) < runs.size();) {
      const std::unique_ptr<Trainer> trainer(new (std::nothrow) Trainer());
      if (trainer) trainer->train(runs[index]);
      const std::lock_guard lock(mutex);
      out_of_memory |= !trainer;
      if (++done == runs.size()) finished.notify_one();
    }
  }
};

// The first five arguments alias the results.
ffi::Error train(ffi::ThreadPool pool, bool threaded, Floats, Floats, Floats, Floats, Floats, Integers inputs,
                 Integers targets, Floats rates, Integers first_episode, Integers counts, Result weights,
                 Result mean, Result square, Result stale, Result loss) {
  const size_t runs = counts.element_count(), block = inputs.dimensions()[1];
  if (weights->element_count() != runs * kParameters || inputs.element_count() != runs * block * T) {
    return ffi::Error::InvalidArgument("The arrays do not have the sizes that the kernel was built for.");
  }
  const Call call{runs, block, weights->typed_data(), mean->typed_data(), square->typed_data(),
                  stale->typed_data(), loss->typed_data(), inputs.typed_data(), targets.typed_data(),
                  reinterpret_cast<const Rates*>(rates.typed_data()), first_episode.typed_data(),
                  counts.typed_data()};
  const auto queue = std::make_shared<Queue>();
  for (size_t r = 0; r < runs; ++r) {
    if (call.counts[r] > 0) queue->runs.push_back(call.run(r));
  }
  const int64_t threads = threaded ? std::min<int64_t>(pool.num_threads(), queue->runs.size()) : 1;
  for (int64_t helper = 1; helper < threads; ++helper) pool.Schedule([queue] { queue->work(); });
  queue->work();
  std::unique_lock lock(queue->mutex);
  queue->finished.wait(lock, [&] { return queue->done == queue->runs.size(); });
  return queue->out_of_memory ? ffi::Error::Internal("The kernel ran out of memory.") : ffi::Error::Success();
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(handler, train,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Attr<bool>("threaded")
                                  .Arg<Floats>()    // weights
                                  .Arg<Floats>()    // mean
                                  .Arg<Floats>()    // square
                                  .Arg<Floats>()    // stale
                                  .Arg<Floats>()    // loss
                                  .Arg<Integers>()  // inputs
                                  .Arg<Integers>()  // targets
                                  .Arg<Floats>()    // rates
                                  .Arg<Integers>()  // first_episode
                                  .Arg<Integers>()  // counts
                                  .Ret<Floats>()
                                  .Ret<Floats>()
                                  .Ret<Floats>()
                                  .Ret<Floats>()
                                  .Ret<Floats>());
