// v0 = in0[r * 3000 + c]
// v1 = sum(v0 for c < 3000)
// out0[r] = v1
// out1[r / 30 * 3000 + c] sum= v0
// 1001 blocks of 256 threads: 128 threads a row, 4 lanes
extern "C" __global__ void __launch_bounds__(256)
kernel0(const f32* __restrict__ in0, f32* __restrict__ out0, f32* __restrict__ out1) {
  using idx = u32;
  [[maybe_unused]] const idx block = blockIdx.x;
  [[maybe_unused]] const idx member = threadIdx.x % 128;  // Among the threads of a row.
  const auto merge_sum0 = [](f32 a, f32 b) -> f32 { return a + b; };
  f32 partial0[6][4];
  UNROLLED for (idx i = 0; i < 6; i++) {
    EACH_LANE(4) partial0[i][j] = 0.0f;
  }
  const idx first_row = block * 30;
  #pragma unroll 1
  for (idx turn = 0; turn < 15; turn++) {
    const idx own = turn * 2 + threadIdx.x / 128;
    const bool has_row = own < 30 && first_row + own < 30011;
    const idx row = has_row ? first_row + own : first_row;

    const auto merge_sum1 = [](f32 a, f32 b) -> f32 { return a + b; };
    f32 sum_0 = 0.0f;
    #pragma unroll
    for (idx i = 0; i < 6; i++) {
      [[maybe_unused]] const bool has_x = member + i * 128 < 750;
      [[maybe_unused]] const idx x = has_x ? member + i * 128 : 749;
      const Pack<f32, 4> p0 = load<4>(in0, row * 3000 + x * 4);
      EACH_LANE(4) if (has_x) sum_0 = merge_sum1(sum_0, p0[j]);
      EACH_LANE(4) if (has_row) partial0[i][j] = merge_sum0(partial0[i][j], p0[j]);
    }
    sum_0 = combine<256, 1, 128>(sum_0, merge_sum1);
    f32 v0[1];
    EACH_LANE(1) v0[j] = sum_0;
    if (has_row && member == 0) store<1>(out0, row, {{v0[0]}});
  }
  const idx row = first_row;
  #pragma unroll
  for (idx i = 0; i < 6; i++) {
    [[maybe_unused]] const bool has_x = member + i * 128 < 750;
    [[maybe_unused]] const idx x = has_x ? member + i * 128 : 749;
    EACH_LANE(4) partial0[i][j] = combine<256, 128, 2>(partial0[i][j], merge_sum0);
    f32 v1[4];
    EACH_LANE(4) v1[j] = partial0[i][j];
    if (has_x && threadIdx.x < 128) store<4>(out1, row / 30 * 3000 + x * 4, {{v1[0], v1[1], v1[2], v1[3]}});
  }
}
// v0 = sum(in0[c * 3000 + r] for c < 1001)
// out0[r] = v0
// 188 blocks of 1024 threads: 256 threads a row, 4x1 lanes across rows
extern "C" __global__ void __launch_bounds__(1024)
kernel1(const f32* __restrict__ in0, f32* __restrict__ out0) {
  using idx = u32;
  [[maybe_unused]] const idx block = blockIdx.x;
  [[maybe_unused]] const idx member = threadIdx.x / 4;  // Among the threads of a row.
  [[maybe_unused]] const bool has_row = block * 4 + threadIdx.x % 4 < 750;
  [[maybe_unused]] const idx row = has_row ? block * 4 + threadIdx.x % 4 : 749;

  const auto merge_sum0 = [](f32 a, f32 b) -> f32 { return a + b; };
  f32 sum_0[4];
  EACH_LANE(4) sum_0[j] = 0.0f;
  #pragma unroll 4
  for (idx i = 0; i < 4; i++) {
    [[maybe_unused]] const bool has_x = member + i * 256 < 1001;
    [[maybe_unused]] const idx x = has_x ? member + i * 256 : 1000;
    const Pack<f32, 4> p0 = load<4>(in0, x * 3000 + row * 4);
    EACH_LANE(4) if (has_x) sum_0[j] = merge_sum0(sum_0[j], p0[j]);
  }
  EACH_LANE(4) sum_0[j] = combine<1024, 4, 256>(sum_0[j], merge_sum0);
  f32 v0[4];
  EACH_LANE(4) v0[j] = sum_0[j];
  if (has_row && member == 0) store<4>(out0, row * 4, {{v0[0], v0[1], v0[2], v0[3]}});
}
