// v0 = sum(in0[r * 65536 + c] for c < 65536)
// out0[r] = v0
// v0 = sum(out0[c] for c < 256)
// out1[0] = v0
// 256 blocks of 1024 threads: 1024 threads a row, 4 lanes, then the last block combines
extern "C" __global__ void __launch_bounds__(1024)
kernel0(const f32* __restrict__ in0, f32* out0, f32* __restrict__ out1, u32* arrived) {
  if (blockIdx.x < 256) {
    using idx = u32;
    [[maybe_unused]] const idx block = blockIdx.x;
    [[maybe_unused]] const idx member = threadIdx.x % 1024;  // Among the threads of a row.
    [[maybe_unused]] const idx row = block * 1 + threadIdx.x / 1024;

    const auto merge_sum0 = [](f32 a, f32 b) -> f32 { return a + b; };
    f32 sum_0 = 0.0f;
    #pragma unroll 4
    for (idx i = 0; i < 16; i++) {
      [[maybe_unused]] const idx x = member + i * 1024;
      const Pack<f32, 4> p0 = load<4>(in0, row * 65536 + x * 4);
      EACH_LANE(4) sum_0 = merge_sum0(sum_0, p0[j]);
    }
    sum_0 = combine<1024, 1, 1024>(sum_0, merge_sum0);
    f32 v0[1];
    EACH_LANE(1) v0[j] = sum_0;
    if (member == 0) store<1>(out0, row, {{v0[0]}});
  }
  if (!is_last_block(arrived, 256)) return;
  for (u32 last = 0; last < 1; last++) {
    using idx = u32;
    [[maybe_unused]] const idx block = last;
    [[maybe_unused]] const idx member = threadIdx.x % 16;  // Among the threads of a row.
    [[maybe_unused]] const bool has_row = block * 64 + threadIdx.x / 16 < 1;
    [[maybe_unused]] const idx row = has_row ? block * 64 + threadIdx.x / 16 : 0;

    const auto merge_sum1 = [](f32 a, f32 b) -> f32 { return a + b; };
    f32 sum_1 = 0.0f;
    #pragma unroll 4
    for (idx i = 0; i < 4; i++) {
      [[maybe_unused]] const idx x = member + i * 16;
      const Pack<f32, 4> p1 = load<4>(out0, x * 4);
      EACH_LANE(4) sum_1 = merge_sum1(sum_1, p1[j]);
    }
    sum_1 = combine<1024, 1, 16>(sum_1, merge_sum1);
    f32 v1[1];
    EACH_LANE(1) v1[j] = sum_1;
    if (has_row && member == 0) store<1>(out1, 0, {{v1[0]}});
    __syncthreads();
  }
}
