// Spreads the runs of one call over XLA's threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <new>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace {

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;
using Integers = ffi::Buffer<ffi::S32>;
using Result = ffi::Result<Floats>;

template <typename Pointer, typename Buffer>
void point(Pointer& pointer, Buffer buffer) {
  pointer = reinterpret_cast<Pointer>(buffer.typed_data());
}

inline ffi::Error out_of_memory() { return ffi::Error::Internal("The kernel ran out of memory."); }

// Threads claim runs one at a time. The caller works too and waits only for runs that a thread has
// claimed, so it cannot deadlock on a pool that is busy with other calls.
template <typename Trainer, typename Run>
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

// Gives each of `call.runs` runs that has work to do to a Trainer of its own, which starts as zeros.
template <typename Trainer, typename Call>
ffi::Error train_all(ffi::ThreadPool pool, bool threaded, const Call& call) {
  const auto queue = std::make_shared<Queue<Trainer, decltype(call.run(0))>>();
  for (size_t r = 0; r < call.runs; ++r) {
    if (call.counts[r] > 0) queue->runs.push_back(call.run(r));
  }
  const int64_t threads = threaded ? std::min<int64_t>(pool.num_threads(), queue->runs.size()) : 1;
  for (int64_t helper = 1; helper < threads; ++helper) pool.Schedule([queue] { queue->work(); });
  queue->work();
  std::unique_lock lock(queue->mutex);
  queue->finished.wait(lock, [&] { return queue->done == queue->runs.size(); });
  return queue->out_of_memory ? out_of_memory() : ffi::Error::Success();
}

inline ffi::Error wrong_sizes() {
  return ffi::Error::InvalidArgument("The arrays do not have the sizes that the kernel was built for.");
}

}  // namespace
