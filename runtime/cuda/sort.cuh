// Sorts rows of `length` values, and keeps the first `count` of each. A thread takes one element.
//
// Ahead of this text stand the unsigned type `Bits`, as wide as a value, the type `Result`, and the
// macros THREADS, IS_SIGNED, INFINITY_BITS (0 unless the values are floats), DESCENDING and FINDS_POSITION.

// Keys ascend in the order that is wanted. Both zeros have one key, and all NaNs have one.
DEVICE Bits key_of(const Bits* values, u64 at) {
  constexpr Bits SIGN = Bits(1) << (8 * sizeof(Bits) - 1);
  const Bits bits = load<1>(values, at)[0], magnitude = bits & Bits(~SIGN);
  Bits key = IS_SIGNED ? bits ^ SIGN : bits;
  if (INFINITY_BITS) key = magnitude > INFINITY_BITS ? ~Bits(0) : bits & SIGN ? SIGN - magnitude : SIGN + magnitude;
  return DESCENDING ? ~key : key;
}

DEVICE Result result_of(const Bits* values, u64 row_start, u64 position) {
  return FINDS_POSITION ? position : load<1>(values, row_start + position)[0];
}

// An element's place is the number of those that come before it.
extern "C" __global__ void sort_pairwise(const Bits* __restrict__ values, Result* __restrict__ out, u64 total, u64 length, u64 count) {
  const u64 at = u64(blockIdx.x) * THREADS + threadIdx.x;
  if (at >= total) return;
  const u64 row = at / length, start = row * length;
  const u32 own = at - start;
  const Bits key = key_of(values, at);
  u32 place = 0;
  _Pragma("unroll 8") for (u32 i = 0; i < u32(length); i++) {
    const Bits other = key_of(values, start + i);
    place += other < key || (other == key && i < own);
  }
  if (place < count) store<1>(out, row * count + place, {{result_of(values, start, own)}});
}

extern "C" __global__ void sort_keys(const Bits* __restrict__ values, Bits* __restrict__ keys, u64 total) {
  const u64 at = u64(blockIdx.x) * THREADS + threadIdx.x;
  if (at < total) store<1>(keys, at, {{key_of(values, at)}});
}

// `order` is the argsort of each row of keys, and `total` counts the results.
extern "C" __global__ void sort_by_order(const Bits* __restrict__ values, const i64* __restrict__ order, Result* __restrict__ out, u64 total, u64 length, u64 count) {
  const u64 at = u64(blockIdx.x) * THREADS + threadIdx.x;
  if (at >= total) return;
  const u64 start = at / count * length;
  store<1>(out, at, {{result_of(values, start, load<1>(order, start + at % count)[0])}});
}
