// v0 = as<f32>(in0[r * 64 + c])
// v1 = max(v0 for c < 64)
// v2 = exp(sub(v0, v1))
// v3 = sum(v2 for c < 64)
// out0[r * 64 + c] = as<f16>(mul(v2, reciprocal(v3)))
// 3125 blocks of 256 threads: 4 threads a row, 8 lanes, row held in registers
extern "C" __global__ void __launch_bounds__(256, 4)
kernel0(const f16* __restrict__ in0, f16* __restrict__ out0) {
  using idx = u32;
  [[maybe_unused]] const idx block = blockIdx.x;
  [[maybe_unused]] const idx member = threadIdx.x % 4;  // Among the threads of a row.
  [[maybe_unused]] const idx row = block * 64 + threadIdx.x / 4;

  Pack<f16, 8> held0[2];
  #pragma unroll
  for (idx i = 0; i < 2; i++) {
    [[maybe_unused]] const idx x = member + i * 4;
    held0[i] = load<8>(in0, row * 64 + x * 8);
  }
  const auto merge_max0 = [](f32 a, f32 b) -> f32 { return maximum(a, b); };
  f32 max_0 = bit_cast<f32>(u32(0xff800000) /* -inf */);
  #pragma unroll
  for (idx i = 0; i < 2; i++) {
    [[maybe_unused]] const idx x = member + i * 4;
    f32 v0[8]; EACH_LANE(8) v0[j] = f32(held0[i][j]);
    EACH_LANE(8) max_0 = merge_max0(max_0, v0[j]);
  }
  max_0 = combine<256, 1, 4>(max_0, merge_max0);

  const auto merge_sum0 = [](f32 a, f32 b) -> f32 { return a + b; };
  f32 sum_0 = 0.0f;
  #pragma unroll
  for (idx i = 0; i < 2; i++) {
    [[maybe_unused]] const idx x = member + i * 4;
    held0[i] = opaque(held0[i]);
    f32 v1[8]; EACH_LANE(8) v1[j] = f32(held0[i][j]);
    f32 v2[8]; EACH_LANE(8) v2[j] = v1[j] - max_0;
    f32 v3[8]; EACH_LANE(8) v3[j] = fast_exp(v2[j]);
    EACH_LANE(8) sum_0 = merge_sum0(sum_0, v3[j]);
  }
  sum_0 = combine<256, 1, 4>(sum_0, merge_sum0);

  const f32 v4 = 1 / sum_0;
  #pragma unroll
  for (idx i = 0; i < 2; i++) {
    [[maybe_unused]] const idx x = member + i * 4;
    held0[i] = opaque(held0[i]);
    f32 v5[8]; EACH_LANE(8) v5[j] = f32(held0[i][j]);
    f32 v6[8]; EACH_LANE(8) v6[j] = v5[j] - max_0;
    f32 v7[8]; EACH_LANE(8) v7[j] = fast_exp(v6[j]);
    f32 v8[8]; EACH_LANE(8) v8[j] = v7[j] * v4;
    f16 v9[8];
    EACH_LANE(8) v9[j] = f16(v8[j]);
    store<8>(out0, row * 64 + x * 8, {{v9[0], v9[1], v9[2], v9[3], v9[4], v9[5], v9[6], v9[7]}});
  }
}
