// Kernels for the timer. Both take 16-byte words, four to a thread, in blocks of 256.

// Evicts L2 by reading. A flush that wrote would leave dirty lines for the timed kernel to pay for.
extern "C" __global__ void flush(const u32* __restrict__ in, u32* __restrict__ out) {
  u32 sum = 0;
  UNROLLED for (u64 i = 0; i < 4; i++) {
    const Pack<u32, 4> pack = load<4>(in, ((blockIdx.x * 4 + i) * 256 + threadIdx.x) * 4);
    sum |= pack[0] | pack[1] | pack[2] | pack[3];
  }
  if (sum) store<1>(out, 0, {{sum}});
}

// The floor: no kernel that moves as many bytes should be faster.
extern "C" __global__ void copy(const u32* __restrict__ in, u32* __restrict__ out) {
  const u64 first = blockIdx.x * 1024ull + threadIdx.x;
  Pack<u32, 4> packs[4];
  UNROLLED for (int i = 0; i < 4; i++)
    if (first + i * 256 < WORDS) packs[i] = load<4>(in, (first + i * 256) * 4);
  UNROLLED for (int i = 0; i < 4; i++)
    if (first + i * 256 < WORDS) store<4>(out, (first + i * 256) * 4, packs[i]);
}
