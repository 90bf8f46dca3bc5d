// out0[c] = in0[c % 4099 * 4097 + c / 4099]
// 4225 blocks of 256 threads: 64x64 tiles through shared memory
extern "C" __global__ void __launch_bounds__(256)
kernel0(const f32* __restrict__ in0, f32* __restrict__ out0) {
  using idx = u32;
  [[maybe_unused]] const idx block = blockIdx.x;
  __shared__ f32 tile0[64][65];
  [[maybe_unused]] const idx plane = block / 4225;
  const idx tile_b = block / 65 % 65;
  const idx tile_a = block % 65;
  #pragma unroll
  for (idx i = 0; i < 16; i++) {
    const idx u = threadIdx.x % 64;
    const idx w = threadIdx.x / 64 + i * 4;
    [[maybe_unused]] const bool has_x = tile_b * 64 + u < 4097;
    [[maybe_unused]] const idx x = has_x ? tile_b * 64 + u : 4096;
    [[maybe_unused]] const bool has_y = tile_a * 64 + w < 4099;
    [[maybe_unused]] const idx y = has_y ? tile_a * 64 + w : 4098;
    const Pack<f32, 1> p0 = load<1>(in0, y * 4097 + x);
    EACH_LANE(1) tile0[w][u * 1 + j] = p0[0];
  }
  __syncthreads();
  #pragma unroll
  for (idx i = 0; i < 16; i++) {
    const idx u = threadIdx.x % 64;
    const idx w = threadIdx.x / 64 + i * 4;
    [[maybe_unused]] const bool has_x = tile_a * 64 + u < 4099;
    [[maybe_unused]] const idx x = has_x ? tile_a * 64 + u : 4098;
    [[maybe_unused]] const bool has_y = tile_b * 64 + w < 4097;
    [[maybe_unused]] const idx y = has_y ? tile_b * 64 + w : 4096;
    f32 v0[1];
    EACH_LANE(1) v0[j] = tile0[u * 1 + j][w];
    if (has_x && has_y) store<1>(out0, y * 4099 + x, {{v0[0]}});
  }
}
