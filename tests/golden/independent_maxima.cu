// v0 = max(in0[r * 64 + c] for c < 64)
// out0[r] = v0
// v0 = max(in1[r * 900 + c] for c < 900)
// out1[r] = v0
// 19 blocks of 256 threads: 8 threads a row, 4 lanes; 128 threads a row, 4 lanes
extern "C" __global__ void __launch_bounds__(256)
kernel0(const f32* __restrict__ in0, const f32* __restrict__ in1, f32* __restrict__ out0, f32* __restrict__ out1) {
  if (blockIdx.x < 10) {
    using idx = u32;
    [[maybe_unused]] const idx block = blockIdx.x;
    [[maybe_unused]] const idx member = threadIdx.x % 8;  // Among the threads of a row.
    [[maybe_unused]] const bool has_row = block * 32 + threadIdx.x / 8 < 300;
    [[maybe_unused]] const idx row = has_row ? block * 32 + threadIdx.x / 8 : 299;

    const auto merge_max0 = [](f32 a, f32 b) -> f32 { return maximum(a, b); };
    f32 max_0 = bit_cast<f32>(u32(0xff800000) /* -inf */);
    #pragma unroll 4
    for (idx i = 0; i < 2; i++) {
      [[maybe_unused]] const idx x = member + i * 8;
      const Pack<f32, 4> p0 = load<4>(in0, row * 64 + x * 4);
      EACH_LANE(4) max_0 = merge_max0(max_0, p0[j]);
    }
    max_0 = combine<256, 1, 8>(max_0, merge_max0);
    f32 v0[1];
    EACH_LANE(1) v0[j] = max_0;
    if (has_row && member == 0) store<1>(out0, row, {{v0[0]}});
  }
  else if (blockIdx.x < 19) {
    using idx = u32;
    [[maybe_unused]] const idx block = blockIdx.x - 10;
    [[maybe_unused]] const idx member = threadIdx.x % 128;  // Among the threads of a row.
    [[maybe_unused]] const bool has_row = block * 2 + threadIdx.x / 128 < 17;
    [[maybe_unused]] const idx row = has_row ? block * 2 + threadIdx.x / 128 : 16;

    const auto merge_max1 = [](f32 a, f32 b) -> f32 { return maximum(a, b); };
    f32 max_1 = bit_cast<f32>(u32(0xff800000) /* -inf */);
    #pragma unroll 4
    for (idx i = 0; i < 2; i++) {
      [[maybe_unused]] const bool has_x = member + i * 128 < 225;
      [[maybe_unused]] const idx x = has_x ? member + i * 128 : 224;
      const Pack<f32, 4> p1 = load<4>(in1, row * 900 + x * 4);
      EACH_LANE(4) if (has_x) max_1 = merge_max1(max_1, p1[j]);
    }
    max_1 = combine<256, 1, 128>(max_1, merge_max1);
    f32 v1[1];
    EACH_LANE(1) v1[j] = max_1;
    if (has_row && member == 0) store<1>(out1, row, {{v1[0]}});
  }
}
