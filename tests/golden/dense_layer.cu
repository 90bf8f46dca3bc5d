// out0[c] = tanh(in0[c])
// 147 blocks of 256 threads: 37632 threads a row, 4 lanes
extern "C" __global__ void __launch_bounds__(256)
kernel0(const f32* __restrict__ in0, f32* __restrict__ out0) {
  using idx = u32;
  [[maybe_unused]] const idx block = blockIdx.x;
  [[maybe_unused]] const idx member = threadIdx.x % 256;  // Among the threads of a row.
  const idx spread = block % 147 * 256 + member;
  [[maybe_unused]] const idx row = block / 147 * 1 + threadIdx.x / 256;

  #pragma unroll 4
  for (idx i = 0; i < 1; i++) {
    [[maybe_unused]] const bool has_x = spread + i * 37632 < 37500;
    [[maybe_unused]] const idx x = has_x ? spread + i * 37632 : 37499;
    const Pack<f32, 4> p0 = load<4>(in0, x * 4);
    f32 v0[4]; EACH_LANE(4) v0[j] = tanhf(p0[j]);
    f32 v1[4];
    EACH_LANE(4) v1[j] = v0[j];
    if (has_x) store<4>(out0, x * 4, {{v1[0], v1[1], v1[2], v1[3]}});
  }
}
