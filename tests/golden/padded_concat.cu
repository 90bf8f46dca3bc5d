// v0 = (in0[c / 2002 * 1001 + clamp(c % 2002, 999, 1999) - 999] if (clamp(c % 2002, 1, 1999) - 1) / 998 else in0[c / 2002 * 1001 + clamp(c % 2002, 1, 998) + 2])
// v1 = ((1.0 if (clamp(c % 2002, 1, 2001) - 1) / 1999 else v0) if c % 2002 else 1.0)
// out0[c] = v1
// 39102 blocks of 256 threads: 10010112 threads a row, 8 lanes
extern "C" __global__ void __launch_bounds__(256)
kernel0(const f16* __restrict__ in0, f16* __restrict__ out0) {
  using idx = u32;
  [[maybe_unused]] const idx block = blockIdx.x;
  [[maybe_unused]] const idx member = threadIdx.x % 256;  // Among the threads of a row.
  const idx spread = block % 39102 * 256 + member;
  [[maybe_unused]] const idx row = block / 39102 * 1 + threadIdx.x / 256;

  #pragma unroll 4
  for (idx i = 0; i < 1; i++) {
    [[maybe_unused]] const bool has_x = spread + i * 10010112 < 10010000;
    [[maybe_unused]] const idx x = has_x ? spread + i * 10010112 : 10009999;
    const Pack<f16, 8> p0 = load_run<8, 40040000ull>(in0, (x * 4) / 1001 == (x * 4 + 3) / 1001 && clamp((x * 4) % 1001 * 2, 0, 1) == 1 && clamp(((x * 4) % 1001 * 2) / 999, 0, 1) == clamp(((x * 4 + 3) % 1001 * 2 + 1) / 999, 0, 1), [&](idx j) { return (x * 8 + j) / 2002 * 1001 + clamp((x * 8 + j) % 2002, 1, 998) + 2; }, 0);
    const Pack<f16, 8> p1 = load_run<8, 40040000ull>(in0, (x * 4) / 1001 == (x * 4 + 3) / 1001 && clamp(((x * 4) % 1001 * 2) / 999, 0, 1) == clamp(((x * 4 + 3) % 1001 * 2 + 1) / 999, 0, 1) && (x * 4) % 1001 / 1000 == (x * 4 + 3) % 1001 / 1000, [&](idx j) { return (x * 8 + j) / 2002 * 1001 + clamp((x * 8 + j) % 2002, 999, 1999) - 999; }, 0);
    f16 v0[8]; EACH_LANE(8) v0[j] = clamp((x * 8 + j) % 2002, 1, 1999) - 1 < 998 ? p0[j] : p1[j];
    f32 v1[8]; EACH_LANE(8) v1[j] = clamp((x * 8 + j) % 2002, 1, 2001) - 1 < 1999 ? f32(v0[j]) : 1.0f;
    f32 v2[8]; EACH_LANE(8) v2[j] = (x * 8 + j) % 2002 == 0 ? 1.0f : v1[j];
    f16 v3[8];
    EACH_LANE(8) v3[j] = f16(v2[j]);
    if (has_x) store<8>(out0, x * 8, {{v3[0], v3[1], v3[2], v3[3], v3[4], v3[5], v3[6], v3[7]}});
  }
}
