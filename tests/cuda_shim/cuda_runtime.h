// Just enough of CUDA to run the kernel's unchanged source on a CPU, with a thread for each CUDA thread.
//
// It is stricter than a card. Threads of a warp do not move in step, shared memory starts as NaNs and has
// exactly the size asked for, and only __syncthreads orders memory in ThreadSanitizer's eyes.
#pragma once

#include <linux/futex.h>
#include <math.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <thread>
#include <vector>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ thread_local
#define dynamic_shared (*block_memory)  // the kernel's own declaration then names this pointer
#define __syncthreads() shim::barrier(__LINE__)

struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
using cudaStream_t = struct Stream*;
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

thread_local float4 (*block_memory)[];
static thread_local dim3 threadIdx, blockIdx;

namespace shim {
namespace {

// Tests set these to plant a fault: the card's shared memory, and the line of a barrier to leave out.
size_t setting(const char* name, size_t otherwise) {
  return std::getenv(name) ? std::strtoul(std::getenv(name), nullptr, 10) : otherwise;
}

struct Block {
  struct Warp {
    std::atomic<unsigned> arrivals{0}, rounds{0};
    std::atomic<float> values[2][32];
  } warps[32];
  // Two in turn: on one, a thread that arrives early for the next round would hide races from the sanitizer.
  pthread_barrier_t barriers[2];
  const size_t skipped = setting("SHIM_SKIP_BARRIER", 0);

  explicit Block(unsigned threads) { for (auto& each : barriers) pthread_barrier_init(&each, nullptr, threads); }
  ~Block() { for (auto& each : barriers) pthread_barrier_destroy(&each); }
};

thread_local Block* block;
thread_local unsigned barriers, shuffles;  // passed so far
thread_local size_t allowed_bytes = 48 * 1024;

void barrier(size_t line) {
  if (line != block->skipped) pthread_barrier_wait(&block->barriers[barriers++ % 2]);
}

// A shuffle moves a value but orders no other memory. Hence fences, which ThreadSanitizer ignores.
float shuffle(float value, unsigned lane) {
  constexpr auto relaxed = std::memory_order_relaxed;
  Block::Warp& warp = block->warps[threadIdx.x / 32];
  auto& values = warp.values[shuffles++ % 2];
  values[threadIdx.x % 32].store(value, relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (warp.arrivals.fetch_add(1, relaxed) + 1 == 32 * shuffles) {
    warp.rounds.store(shuffles, relaxed);
    syscall(SYS_futex, &warp.rounds, FUTEX_WAKE_PRIVATE, 32, nullptr);
  }
  while (warp.rounds.load(relaxed) != shuffles) {
    syscall(SYS_futex, &warp.rounds, FUTEX_WAIT_PRIVATE, shuffles - 1, nullptr);
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return values[lane % 32].load(relaxed);
}

// Off by 2^-22, up or down, which is the most that CUDA allows its special-function unit.
float rough(float x) {
  unsigned bits;
  std::memcpy(&bits, &x, sizeof bits);
  return x * (bits % 2 ? 1 + 0x1p-22f : 1 - 0x1p-22f);
}

}  // namespace
}  // namespace shim

#define expf(x) shim::rough(exp2f(1.44269504f * (x)))
#define sqrtf(x) shim::rough(sqrtf(x))
static float __shfl_sync(unsigned, float x, int lane) { return shim::shuffle(x, lane); }
static float __shfl_xor_sync(unsigned, float x, int bit) { return shim::shuffle(x, threadIdx.x ^ bit); }
static inline const char* cudaGetErrorString(cudaError_t error) { return error ? "invalid argument" : "no error"; }
static inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }

template <typename Value>
cudaError_t cudaMallocManaged(Value** values, size_t bytes) {
  *values = static_cast<Value*>(std::malloc(bytes));
  return cudaSuccess;
}

template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute, size_t bytes) {
  if (bytes > shim::setting("SHIM_SHARED_BYTES", SHARED_BYTES)) return cudaErrorInvalidValue;
  shim::allowed_bytes = bytes;
  return cudaSuccess;
}

template <typename Argument>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Argument), Argument argument) {
  const size_t bytes = config->dynamicSmemBytes, size = config->blockDim.x;
  if (!config->gridDim.x || size > 1024 || bytes > shim::allowed_bytes) return cudaErrorInvalidValue;
  for (unsigned b = 0; b < config->gridDim.x; ++b) {
    std::vector<float4> memory((bytes + 15) / 16, {NAN, NAN, NAN, NAN});
    const auto block = std::make_unique<shim::Block>(size);
    std::vector<std::thread> threads;
    for (unsigned t = 0; t < size; ++t) {
      threads.emplace_back([&, t] {
        threadIdx = t, blockIdx = b, shim::block = block.get();
        block_memory = reinterpret_cast<float4(*)[]>(memory.data());
        kernel(argument);
      });
    }
    for (std::thread& thread : threads) thread.join();
  }
  return cudaSuccess;
}

#ifdef XLA_FFI_API_FFI_H_
// XLA has no stream to give a handler on the CPU.
template <>
struct xla::ffi::CtxDecoding<xla::ffi::PlatformStream<cudaStream_t>> {
  using Type = cudaStream_t;
  template <typename... Unused>
  static std::optional<Type> Decode(Unused&&...) { return Type{}; }
};
#endif
