// v0 = argmax(in0[r * 11 + c] for c < 11)
// out0[r] = v0
// 1954 blocks of 256 threads: 1 threads a row, 8x11 lanes
extern "C" __global__ void __launch_bounds__(256)
kernel0(const f16* __restrict__ in0, i64* __restrict__ out0) {
  using idx = u32;
  [[maybe_unused]] const idx block = blockIdx.x;
  [[maybe_unused]] const idx member = threadIdx.x % 1;  // Among the threads of a row.
  [[maybe_unused]] const bool has_row = block * 256 + threadIdx.x / 1 < 500000;
  [[maybe_unused]] const idx row = has_row ? block * 256 + threadIdx.x / 1 : 499999;

  const auto merge_argmax0 = [](Best<f32, idx> a, Best<f32, idx> b) -> Best<f32, idx> { return argmax(a, b); };
  Best<f32, idx> argmax_0[8];
  EACH_LANE(8) argmax_0[j] = Best<f32, idx>{bit_cast<f32>(u32(0xff800000) /* -inf */), ~idx(0)};
  #pragma unroll 1
  for (idx i = 0; i < 1; i++) {
    [[maybe_unused]] const idx x = member + i * 1;
    const Pack<f16, 8> p0 = load<8>(in0, row * 88);
    const Pack<f16, 8> p1 = load<8>(in0, row * 88 + 8);
    const Pack<f16, 8> p2 = load<8>(in0, row * 88 + 16);
    const Pack<f16, 8> p3 = load<8>(in0, row * 88 + 32);
    const Pack<f16, 8> p4 = load<8>(in0, row * 88 + 40);
    const Pack<f16, 8> p5 = load<8>(in0, row * 88 + 48);
    const Pack<f16, 8> p6 = load<8>(in0, row * 88 + 64);
    const Pack<f16, 8> p7 = load<8>(in0, row * 88 + 72);
    const Pack<f16, 8> p8 = load<8>(in0, row * 88 + 56);
    const Pack<f16, 8> p9 = load<8>(in0, row * 88 + 24);
    const Pack<f16, 8> p10 = load<8>(in0, row * 88 + 80);
    const f16 v0[] = {p0[0], p1[3], p2[6], p3[1], p4[4], p5[7], p6[2], p7[5], p0[1], p1[4], p2[7], p3[2], p4[5], p8[0], p6[3], p7[6], p0[2], p1[5], p9[0], p3[3], p4[6], p8[1], p6[4], p7[7], p0[3], p1[6], p9[1], p3[4], p4[7], p8[2], p6[5], p10[0], p0[4], p1[7], p9[2], p3[5], p5[0], p8[3], p6[6], p10[1], p0[5], p2[0], p9[3], p3[6], p5[1], p8[4], p6[7], p10[2], p0[6], p2[1], p9[4], p3[7], p5[2], p8[5], p7[0], p10[3], p0[7], p2[2], p9[5], p4[0], p5[3], p8[6], p7[1], p10[4], p1[0], p2[3], p9[6], p4[1], p5[4], p8[7], p7[2], p10[5], p1[1], p2[4], p9[7], p4[2], p5[5], p6[0], p7[3], p10[6], p1[2], p2[5], p3[0], p4[3], p5[6], p6[1], p7[4], p10[7]};
    EACH_LANE(88) argmax_0[j % 8] = merge_argmax0(argmax_0[j % 8], {f32(v0[j]), idx(j / 8)});
  }
  i64 v1[8];
  EACH_LANE(8) v1[j] = i64(argmax_0[j].at);
  if (has_row && member == 0) store<2>(out0, row * 8, {{v1[0], v1[1]}});
  if (has_row && member == 0) store<2>(out0, row * 8 + 2, {{v1[2], v1[3]}});
  if (has_row && member == 0) store<2>(out0, row * 8 + 4, {{v1[4], v1[5]}});
  if (has_row && member == 0) store<2>(out0, row * 8 + 6, {{v1[6], v1[7]}});
}
