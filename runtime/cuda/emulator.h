// Enough of CUDA to run generated kernels on the host. Each thread of a block is a fiber.
//
// A warp runs alone until it reaches a barrier, and odd blocks run their threads backwards, so a
// missing barrier gives a wrong answer. The blocks of a cluster take turns between its barriers.
// Every global access is checked for bounds and alignment.

// C's own headers: the additions of GNU and libstdc++ take longer to compile than most kernels do.
#undef _GNU_SOURCE
#define _DEFAULT_SOURCE
#define _GLIBCXX_INCLUDE_NEXT_C_HEADERS
#undef _FORTIFY_SOURCE  // Its `longjmp` refuses to go to another stack.
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define __cluster_dims__(x, y, z)
#define CHECKED(buffer, at, count) emulator::checked(buffer, at, count, sizeof(*buffer))

static struct { unsigned x; } threadIdx, blockIdx;

namespace emulator {

constexpr unsigned WARP = 32, MAX_THREADS = 1024, MAX_CLUSTER = 8;
constexpr unsigned STACK_BYTES = 256 * 1024, CLUSTER_BYTES = 32, SHARED_BYTES = CLUSTER_BYTES + 16 * 1024;

// A parameter that is no buffer has its value in the place of an address.
struct Argument {
  void* address;
  uint64_t bytes;
};

static const Argument* arguments;
static const char* fault;

static void* checked(const void* buffer, uint64_t at, uint64_t count, uint64_t itemsize) {
  const Argument* argument = arguments;
  while (argument->address != buffer) argument++;
  const uint64_t size = argument->bytes / itemsize;
  char* address = (char*)buffer + at * itemsize;
  if (at >= size || at + count > size) fault = "an access is out of bounds";
  else if ((uintptr_t)address % (count * itemsize)) fault = "an access is misaligned";
  else return address;
  alignas(16) static char harmless[16];
  return harmless;
}

static float from_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  float magnitude = fraction ? NAN : INFINITY;
  if (exponent < 31) magnitude = (exponent ? fraction + 1024 : fraction * 2) * 0x1p-25f * (1u << exponent);
  return bits >> 15 ? -magnitude : magnitude;
}

static uint16_t to_half(double x) {
  const int sign = signbit(x) ? 0x8000 : 0;
  x = fabs(x);
  if (!(x < 65520)) return sign | (x == x ? 0x7c00 : 0x7fff);
  const int exponent = x < 0x1p-14 ? -14 : ilogb(x);
  return sign | (((exponent + 14) << 10) + (int)rint(x * 0x1p24 / (1u << (exponent + 14))));
}

enum State { READY, AT_SHUFFLE, AT_BARRIER, AT_CLUSTER_BARRIER, DONE };

static struct Fiber {
  jmp_buf resume;
  State state;
  unsigned shuffles;
  uint32_t offered[2];  // Two, because a thread may reach its next shuffle before its partner wakes.
} cluster_fibers[MAX_CLUSTER][MAX_THREADS], *fibers;

alignas(16) static char shared[MAX_CLUSTER][SHARED_BYTES];
static unsigned rank;  // Of the running block, within its cluster.
static jmp_buf scheduler;
static void (*run_thread)();

// `swapcontext` would make a system call at each switch.
static void transfer(jmp_buf from, jmp_buf to) {
  if (!_setjmp(from)) _longjmp(to, 1);
}

static void wait(State state) {
  fibers[threadIdx.x].state = state;
  transfer(fibers[threadIdx.x].resume, scheduler);
}

static bool all(State state, unsigned first, unsigned count) {
  for (unsigned t = first; t < first + count; t++)
    if (fibers[t].state != state) return false;
  return true;
}

static unsigned in_turn(unsigned i, unsigned count) { return blockIdx.x % 2 ? count - 1 - i : i; }

// Runs a block until it ends, or waits for its cluster, and says which.
static State run_block(unsigned threads) {
  fibers = cluster_fibers[rank];
  do {
    for (unsigned w = 0; w < threads / WARP; w++) {
      const unsigned first = in_turn(w, threads / WARP) * WARP;
      do {
        for (unsigned lane = 0; lane < WARP; lane++) {
          threadIdx.x = first + in_turn(lane, WARP);
          transfer(scheduler, fibers[threadIdx.x].resume);
        }
      } while (all(AT_SHUFFLE, first, WARP));
    }
  } while (all(AT_BARRIER, 0, threads));
  if (all(AT_CLUSTER_BARRIER, 0, threads)) return AT_CLUSTER_BARRIER;
  if (!all(DONE, 0, threads)) fault = "threads diverge at a barrier or a shuffle";
  memset(shared[rank], 0xff, SHARED_BYTES);  // A block's memory ends with it.
  return DONE;
}

static void run_cluster(unsigned first, unsigned blocks, unsigned threads) {
  for (unsigned done = 0; !done && !fault;) {
    for (rank = 0; rank < blocks; rank++) {
      blockIdx.x = first + rank;
      done += run_block(threads) == DONE;
    }
    if (done % blocks) fault = "the blocks of a cluster diverge at a barrier";
  }
}

// Gives the current thread its stack, on which it runs once for each block.
static void start_fiber(char* stack) {
  ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = stack;
  start.uc_stack.ss_size = STACK_BYTES;
  start.uc_link = nullptr;
  makecontext(&start, +[] { for (;;) wait(DONE), run_thread(); }, 0);
  fibers[threadIdx.x].shuffles = 0;
  if (!_setjmp(scheduler)) setcontext(&start);
}

static void run_with_fibers(unsigned blocks, unsigned threads, unsigned cluster) {
  char* stacks = (char*)malloc((size_t)cluster * threads * STACK_BYTES);
  for (unsigned t = 0; t < cluster * threads; t++) {
    fibers = cluster_fibers[t / threads];
    threadIdx.x = t % threads;
    start_fiber(stacks + (size_t)t * STACK_BYTES);
  }
  for (unsigned first = 0; first < blocks && !fault; first += cluster) run_cluster(first, cluster, threads);
  free(stacks);
}

// Takes one more argument, until there is one for each parameter.
template <class... Parameters, class... Taken> static void call(void (*kernel)(Parameters...), Taken... taken) {
  if constexpr (sizeof...(Taken) == sizeof...(Parameters)) kernel((Parameters)taken...);
  else call(kernel, taken..., (uintptr_t)arguments[sizeof...(Taken)].address);
}

// Threads that never wait for each other need no fibers. Returns the fault, if there was one.
template <auto KERNEL>
static const char* launch(unsigned blocks, unsigned threads, unsigned cluster, bool cooperative, const Argument* given) {
  arguments = given;
  fault = nullptr;
  run_thread = [] { call(KERNEL); };
  if (threads % WARP || threads > MAX_THREADS) return "a block is not 1 to 32 whole warps";
  if (blocks % cluster || cluster > MAX_CLUSTER) return "the blocks are not whole clusters of 1 to 8";
  if (cooperative) run_with_fibers(blocks, threads, cluster);
  else
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
      for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) run_thread();
  return fault;
}

}  // namespace emulator

static void __syncthreads() { emulator::wait(emulator::AT_BARRIER); }

static void cluster_sync() { emulator::wait(emulator::AT_CLUSTER_BARRIER); }
static void leave_cluster() { cluster_sync(); }
static void __threadfence() {}

template <int BYTES> static void* scratch() {
  static_assert(BYTES <= emulator::SHARED_BYTES - emulator::CLUSTER_BYTES);
  return emulator::shared[emulator::rank] + emulator::CLUSTER_BYTES;
}

static void* cluster_scratch() { return emulator::shared[emulator::rank]; }

static const void* in_block(unsigned rank, const void* own) {
  return emulator::shared[rank] + ((const char*)own - emulator::shared[emulator::rank]);
}

static uint32_t atomicInc(uint32_t* count, uint32_t limit) {
  const uint32_t old = *count;
  *count = old >= limit ? 0 : old + 1;
  return old;
}

template <class T> static void atomicAdd(T* total, T value) { *total += value; }

static float flushed(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
static float flushing_exp2(float x) { return flushed(exp2f(x)); }
static float flushing_reciprocal(float x) { return flushed(1 / flushed(x)); }

static uint32_t __funnelshift_r(uint32_t low, uint32_t high, unsigned bits) {
  return (uint64_t(high) << 32 | low) >> bits % 32;
}

static uint32_t __shfl_xor_sync(unsigned, uint32_t value, int distance) {
  emulator::Fiber& self = emulator::fibers[threadIdx.x];
  const unsigned slot = self.shuffles++ % 2;
  self.offered[slot] = value;
  emulator::wait(emulator::AT_SHUFFLE);
  return emulator::fibers[threadIdx.x ^ distance].offered[slot];
}
