// out0[c] = in0[c % 8000000 * 3 + c / 8000000]
// 3907 blocks of 256 threads: 1000192 threads a row, 8 lanes, de-interleaved
extern "C" __global__ void __launch_bounds__(256)
kernel0(const f16* __restrict__ in0, f16* __restrict__ out0) {
  using idx = u32;
  [[maybe_unused]] const idx block = blockIdx.x;
  [[maybe_unused]] const idx member = threadIdx.x % 256;  // Among the threads of a row.
  const idx spread = block % 3907 * 256 + member;
  [[maybe_unused]] const idx row = block / 3907 * 1 + threadIdx.x / 256;

  #pragma unroll 2
  for (idx i = 0; i < 1; i++) {
    [[maybe_unused]] const bool has_x = spread + i * 1000192 < 1000000;
    [[maybe_unused]] const idx x = has_x ? spread + i * 1000192 : 999999;
    const Pack<f16, 8> p0 = load<8>(in0, x * 24);
    const Pack<f16, 8> p1 = load<8>(in0, x * 24 + 8);
    const Pack<f16, 8> p2 = load<8>(in0, x * 24 + 16);
    const f16 v0[] = {p0[0], p0[3], p0[6], p1[1], p1[4], p1[7], p2[2], p2[5], p0[1], p0[4], p0[7], p1[2], p1[5], p2[0], p2[3], p2[6], p0[2], p0[5], p1[0], p1[3], p1[6], p2[1], p2[4], p2[7]};
    f16 v1[24];
    EACH_LANE(24) v1[j] = v0[j];
    if (has_x) store<8>(out0, x * 8, {{v1[0], v1[1], v1[2], v1[3], v1[4], v1[5], v1[6], v1[7]}});
    if (has_x) store<8>(out0, x * 8 + 8000000, {{v1[8], v1[9], v1[10], v1[11], v1[12], v1[13], v1[14], v1[15]}});
    if (has_x) store<8>(out0, x * 8 + 16000000, {{v1[16], v1[17], v1[18], v1[19], v1[20], v1[21], v1[22], v1[23]}});
  }
}
