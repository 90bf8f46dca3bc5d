// Merges updates[i, j, k] into out[i, positions[i, j, k], k]. A thread takes one update.
//
// Ahead of this text stand the types `Value`, `Working` (which values merge in), `Position` and
// `Key`, the macros THREADS, REPLACES and IS_ATOMIC, and the function `merge`.
//
// `out` is [outer, size, inner] and `updates` is [outer, count, inner], of `total` elements. The
// positions are [position_outer, count, position_inner], of which the first and last may be 1.

// The place on the axis, or `size` for a position that is dropped.
DEVICE u64 place_of(const Position* positions, u64 at, u64 size) {
  const i64 position = load<1>(positions, at)[0];
  return minimum(u64(position) + (position < 0 ? size : 0), size);
}

struct Update {
  u64 i, j, k, position_i, position_k;

  DEVICE Update(u64 at, u64 count, u64 inner, u64 position_outer, u64 position_inner)
      : i(at / inner / count), j(at / inner % count), k(at % inner),
        position_i(position_outer == 1 ? 0 : i), position_k(position_inner == 1 ? 0 : k) {}
};

// The first update of each place merges them all.
extern "C" __global__ void scatter_pairwise(const Position* __restrict__ positions, const Value* __restrict__ updates, Value* __restrict__ out, u64 total, u64 size, u64 count, u64 inner, u64 position_outer, u64 position_inner) {
  const u64 at = u64(blockIdx.x) * THREADS + threadIdx.x;
  if (at >= total) return;
  const Update own(at, count, inner, position_outer, position_inner);
  const auto place_at = [&](u64 j) {
    return place_of(positions, (own.position_i * count + j) * position_inner + own.position_k, size);
  };
  const u64 place = place_at(own.j), target = (own.i * size + place) * inner + own.k;
  if (place == size) return;
  Working state = Working(load<1>(out, target)[0]);
  for (u64 j = 0; j < count; j++) {
    if (place_at(j) != place) continue;
    if (j < own.j) return;
    state = merge(state, Working(load<1>(updates, (own.i * count + j) * inner + own.k)[0]));
  }
  store<1>(out, target, {{Value(state)}});
}

// The keys are [position_outer, position_inner, count], so that a row is what must be sorted.
extern "C" __global__ void scatter_keys(const Position* __restrict__ positions, Key* __restrict__ keys, u64 total, u64 size, u64 count, u64 position_inner) {
  const u64 at = u64(blockIdx.x) * THREADS + threadIdx.x;
  if (at >= total) return;
  const u64 row = at / count, source = (row / position_inner * count + at % count) * position_inner + row % position_inner;
  store<1>(keys, at, {{Key(place_of(positions, source, size))}});
}

// `order` is the stable argsort of each row of keys, in which the updates of a place are one run.
// Here `j` counts along that order, and the thread at the start of a run takes all of it.
extern "C" __global__ void scatter_by_order(const Key* __restrict__ keys, const i64* __restrict__ order, const Value* __restrict__ updates, Value* __restrict__ out, u64 total, u64 size, u64 count, u64 inner, u64 position_outer, u64 position_inner) {
  const u64 at = u64(blockIdx.x) * THREADS + threadIdx.x;
  if (at >= total) return;
  const Update own(at, count, inner, position_outer, position_inner);
  const u64 row = (own.position_i * position_inner + own.position_k) * count;
  const auto original = [&](u64 j) -> u64 { return load<1>(order, row + j)[0]; };
  const auto place_at = [&](u64 j) -> u64 { return load<1>(keys, row + original(j))[0]; };
  const u64 place = place_at(own.j), target = (own.i * size + place) * inner + own.k;
  if (place == size || (own.j > 0 && place_at(own.j - 1) == place)) return;

  // The run's end is found first, by doubling and halving a stride, so that its loads can overlap.
  u64 last = own.j, stride = 1;
  for (; last + stride < count && place_at(last + stride) == place; stride *= 2) last += stride;
  while (stride /= 2)
    if (last + stride < count && place_at(last + stride) == place) last += stride;

  Working state = Working(load<1>(out, target)[0]);
  _Pragma("unroll 16") for (u64 j = REPLACES ? last : own.j; j <= last; j++)
    state = merge(state, Working(load<1>(updates, (own.i * count + original(j)) * inner + own.k)[0]));
  store<1>(out, target, {{Value(state)}});
}

extern "C" __global__ void scatter_atomically(const Position* __restrict__ positions, const Value* __restrict__ updates, Value* out, u64 total, u64 size, u64 count, u64 inner, u64 position_outer, u64 position_inner) {
  const u64 at = u64(blockIdx.x) * THREADS + threadIdx.x;
  if (at >= total) return;
  const Update own(at, count, inner, position_outer, position_inner);
  const u64 place = place_of(positions, (own.position_i * count + own.j) * position_inner + own.position_k, size);
#if IS_ATOMIC  // CUDA has no such addition for most other types.
  if (place < size) atomicAdd((Value*)CHECKED(out, (own.i * size + place) * inner + own.k, 1), load<1>(updates, at)[0]);
#endif
}
