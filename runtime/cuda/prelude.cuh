// What every generated kernel builds on. It needs no CUDA header, so g++ can compile it too.
// Compile with --fmad=false: were x * s - max(x * s) contracted, it would not be 0 at the maximum.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define DEVICE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define EACH_LANE(LANES) UNROLLED for (idx j = 0; j < LANES; j++)

template <class To, class From> DEVICE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// 16-bit floats are for storage. They widen to f32 for arithmetic, and round to nearest even.

struct f16 {
  u16 bits;
  f16() = default;
#ifdef __CUDACC__
  DEVICE explicit f16(f32 x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  DEVICE explicit f16(f64 x) { asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(x)); }
  DEVICE explicit operator f32() const {
    f32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
#else
  explicit f16(f64 x) : bits(emulator::to_half(x)) {}
  explicit operator f32() const { return emulator::from_half(bits); }
#endif
};

struct bf16 {
  u16 bits;
  bf16() = default;
  DEVICE explicit bf16(f32 x) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
#else
    const u32 wide = bit_cast<u32>(x);
    bits = x != x ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
#endif
  }
  DEVICE explicit operator f32() const { return bit_cast<f32>(u32(bits) << 16); }
};

// One instruction rounds two lanes, and at a higher rate than the one that rounds a single value.
template <int N> DEVICE void round_lanes(bf16 (&rounded)[N], const f32 (&lanes)[N]) {
  UNROLLED for (int i = 0; i < N; i += 2) {
#if __CUDA_ARCH__ >= 800
    asm("{ .reg .b32 pair; cvt.rn.bf16x2.f32 pair, %3, %2; mov.b32 {%0, %1}, pair; }"
        : "=h"(rounded[i].bits), "=h"(rounded[i + 1].bits) : "f"(lanes[i]), "f"(lanes[i + 1]));
#else
    rounded[i] = bf16(lanes[i]), rounded[i + 1] = bf16(lanes[i + 1]);
#endif
  }
}

// Memory. A pack is one aligned access of up to 16 bytes.

template <class T, int N> struct alignas(sizeof(T) * N) Pack {
  T values[N];
  DEVICE T operator[](int i) const { return values[i]; }
};

// A pack moves as plain words, or the compiler might take it apart into narrower accesses.
template <int BYTES> struct alignas(BYTES) Words { u32 words[BYTES / 4]; };
template <> struct Words<2> { u16 word; };
template <> struct Words<1> { u8 word; };

#ifndef CHECKED
#define CHECKED(buffer, at, count) (buffer + at)
#endif

template <int N, class T> DEVICE Pack<T, N> load(const T* buffer, u64 at) {
  return bit_cast<Pack<T, N>>(*(const Words<sizeof(T) * N>*)CHECKED(buffer, at, N));
}

template <int N, class T> DEVICE void store(T* buffer, u64 at, Pack<T, N> pack) {
  *(Words<sizeof(T) * N>*)CHECKED(buffer, at, N) = bit_cast<Words<sizeof(T) * N>>(pack);
}

// N elements at any alignment: those at `place(lane)` and in the following lanes. If the caller
// finds them side by side, they are cut out of the two aligned packs that hold them.
template <int N, class T, class Place>
DEVICE Pack<T, N> load_run_within(const T* buffer, u64 size, bool is_side_by_side, Place place, int lane) {
  const auto first = place(lane), start = first / N * N;
  if (!is_side_by_side || start + 2 * N > size) {
    Pack<T, N> pack;
    UNROLLED for (int i = 0; i < N; i++) pack.values[i] = load<1>(buffer, place(lane + i))[0];
    return pack;
  }
  const Pack<T, N> packs[2] = {load<N>(buffer, start), load<N>(buffer, start + N)};
  const u32 skipped = first % N * sizeof(T);
  u32 words[8];
  memcpy(words, packs, 32);
  UNROLLED for (int i = 0; i < 6; i++) words[i] = skipped & 8 ? words[i + 2] : words[i];
  UNROLLED for (int i = 0; i < 5; i++) words[i] = skipped & 4 ? words[i + 1] : words[i];
  Words<16> cut;
  UNROLLED for (int i = 0; i < 4; i++) cut.words[i] = __funnelshift_r(words[i], words[i + 1], skipped % 4 * 8);
  return bit_cast<Pack<T, N>>(cut);
}

template <int N, u64 SIZE, class T, class Place>
DEVICE Pack<T, N> load_run(const T* buffer, bool is_side_by_side, Place place, int lane) {
  return load_run_within<N>(buffer, SIZE, is_side_by_side, place, lane);
}

// Hides a held pack from the compiler. It would otherwise keep each element widened, and what an
// earlier sweep computed from it too, in several times the registers. blockIdx.z is 0, which the
// compiler cannot know; it sees through an empty asm.
template <class T, int N> DEVICE Pack<T, N> opaque(Pack<T, N> pack) {
#ifdef __CUDACC__
  if constexpr (sizeof(pack) >= 4) {
    auto raw = bit_cast<Words<sizeof(pack)>>(pack);
    UNROLLED for (u32& word : raw.words) asm volatile("add.u32 %0, %0, %1;" : "+r"(word) : "r"(blockIdx.z));
    return bit_cast<Pack<T, N>>(raw);
  }
#endif
  return pack;
}

template <class T> DEVICE T clamp(T x, i64 low, i64 high) {
  return x < T(low) ? T(low) : x > T(high) ? T(high) : x;
}

// An index that may have wrapped below 0.
DEVICE i32 with_sign(u32 x) { return x; }
DEVICE i64 with_sign(u64 x) { return x; }

// An open size to divide by. A GPU has no instruction for that, so the host gives the reciprocal:
// 2^shift / value, rounded up. The quotient is exact for every dividend below 2^31.
struct Divisor { u32 value, multiplier, shift; };
DEVICE u32 operator/(u32 x, Divisor by) { return u64(x) * by.multiplier >> by.shift; }
DEVICE u32 operator%(u32 x, Divisor by) { return x - x / by * by.value; }

// A gather's position: negative ones count from the end, and none leaves the table.
DEVICE i64 within(i64 position, i64 size) {
  return clamp(position < 0 ? position + size : position, 0, size - 1);
}

// Arithmetic. Max and min propagate NaN, which fmaxf does not. Integers wrap and never trap.

template <class T> DEVICE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> DEVICE T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> DEVICE T sign(T x) { return x != x ? x : T((x > 0) - (x < 0)); }
DEVICE f32 sigmoid(f32 x) { return 1 / (1 + expf(-x)); }
DEVICE f64 sigmoid(f64 x) { return 1 / (1 + exp(-x)); }

#define PTX(instruction, ...) f32 y; asm(instruction : "=f"(y) : __VA_ARGS__); return y
#if __CUDA_ARCH__ >= 800
DEVICE f32 maximum(f32 a, f32 b) { PTX("max.NaN.f32 %0, %1, %2;", "f"(a), "f"(b)); }
DEVICE f32 minimum(f32 a, f32 b) { PTX("min.NaN.f32 %0, %1, %2;", "f"(a), "f"(b)); }
#endif

// One instruction each, which takes subnormal numbers for 0. To keep them would take three more.
#ifdef __CUDACC__
DEVICE f32 flushing_exp2(f32 x) { PTX("ex2.approx.ftz.f32 %0, %1;", "f"(x)); }
DEVICE f32 flushing_reciprocal(f32 x) { PTX("rcp.approx.ftz.f32 %0, %1;", "f"(x)); }
#endif

// The fast forms are within 2e-5, which a value that has been 16 bits wide cannot show. Each ends
// with a product of normal numbers, so that a subnormal result is not lost.
constexpr f32 LOG2_E = 1.442695041f;
DEVICE f32 fast_exp(f32 x) {
  const f32 root = flushing_exp2(x * (LOG2_E / 2));
  return root * root;
}
DEVICE f32 fast_sigmoid(f32 x) {
  return 0x1p-24f * flushing_reciprocal(0x1p-24f + flushing_exp2(fmaf(x, -LOG2_E, -24)));
}

// Divides all the lanes by one divisor, with the bits that `/` gives. A product with the rounded
// reciprocal, corrected once by its remainder, is the rounded quotient if no step leaves the range
// of normal numbers.
template <int N> DEVICE void divide_lanes(f32 (&lanes)[N], f32 divisor) {
  const f32 reciprocal = 1 / divisor;
  // Twice the bits order magnitudes. Less 1, a zero counts as large: over a positive divisor, the
  // steps below keep its sign. `most` passes over a NaN, which either way gives NaN.
  const u32 admits_zeros = divisor > 0;
  u32 least = 2 * bit_cast<u32>(divisor);
  f32 most = fabsf(divisor);
  UNROLLED for (f32 x : lanes) {
    least = minimum(least, 2 * bit_cast<u32>(x) - admits_zeros);
    most = fmaxf(most, fabsf(x));
  }
  if (least > 2 * bit_cast<u32>(0x1p-60f) && most < 0x1p60f) {
    UNROLLED for (f32& x : lanes) {
      const f32 estimate = x * reciprocal;
      x = fmaf(-fmaf(estimate, divisor, -x), reciprocal, estimate);
    }
    return;
  }
  // The lanes rotate through one division, since an index would move them out of registers.
  _Pragma("unroll 1") for (int turn = 0; turn < N; turn++) {
    const f32 first = lanes[0];
    UNROLLED for (int i = 1; i < N; i++) lanes[i - 1] = lanes[i];
    lanes[N - 1] = first / divisor;
  }
}

template <class T> DEVICE bool is_minus_one(T x) { return T(-1) < T(1) && x == T(-1); }
template <class T> DEVICE T wrapping_neg(T a) { return T(0 - u64(a)); }
template <class T> DEVICE T wrapping_add(T a, T b) { return T(u64(a) + u64(b)); }
template <class T> DEVICE T wrapping_sub(T a, T b) { return T(u64(a) - u64(b)); }
template <class T> DEVICE T wrapping_mul(T a, T b) { return T(u64(a) * u64(b)); }
template <class T> DEVICE T quotient(T a, T b) {
  return !b ? T(0) : is_minus_one(b) ? wrapping_neg(a) : T(a / b);
}
template <class T> DEVICE T truncated_mod(T a, T b) { return !b || is_minus_one(b) ? 0 : a % b; }
DEVICE f32 truncated_mod(f32 a, f32 b) { return fmodf(a, b); }
DEVICE f64 truncated_mod(f64 a, f64 b) { return fmod(a, b); }
template <class T> DEVICE T floored_mod(T a, T b) {
  const T rest = truncated_mod(a, b);
  return rest == 0 ? (b > 0 ? T(0) : -T(0)) : (rest > 0) != (b > 0) ? rest + b : rest;
}
template <class T> DEVICE T shift_left(T a, T n) { return u64(n) < 8 * sizeof(T) ? u64(a) << n : 0; }
template <class T> DEVICE T shift_right(T a, T n) {
  return u64(n) < 8 * sizeof(T) ? a >> n : a >> (8 * sizeof(T) - 1) >> 1;
}
template <class T> DEVICE T integer_power(T base, T exponent) {
  if (exponent < T(1) && exponent && base != 1 && !is_minus_one(base)) return 0;
  T result = 1;
  for (u64 bits = exponent; bits; bits /= 2, base = wrapping_mul(base, base))
    if (bits % 2) result = wrapping_mul(result, base);
  return result;
}

// From a float to an integer: NaN is 0, and the rest truncates and saturates at 64 bits.
template <class T> DEVICE i64 to_i64(T x) {
  return x != x ? 0 : x >= T(0x1p63) ? ~0ull >> 1 : x <= T(-0x1p63) ? 1ull << 63 : i64(x);
}
template <class T> DEVICE u64 to_u64(T x) { return !(x > 0) ? 0 : x >= T(0x1p64) ? ~0ull : u64(x); }

// Reductions.

// The state of argmax and argmin. A NaN beats any number, and the first of equals wins.
template <class T, class Index> struct Best {
  T value;
  Index at;
};

template <class State> DEVICE State first_of(State a, State b, bool a_is_better) {
  const bool a_is_nan = a.value != a.value, b_is_nan = b.value != b.value;
  if (a.value == b.value || (a_is_nan && b_is_nan)) return a.at < b.at ? a : b;
  return a_is_nan || a_is_better ? a : b;
}
template <class State> DEVICE State argmax(State a, State b) { return first_of(a, b, a.value > b.value); }
template <class State> DEVICE State argmin(State a, State b) { return first_of(a, b, a.value < b.value); }

template <class State> DEVICE State shuffle_xor(State state, int distance) {
  constexpr int WORDS = (sizeof(State) + 3) / 4;
  u32 words[WORDS] = {};
  memcpy(words, &state, sizeof(State));
  UNROLLED for (int i = 0; i < WORDS; i++) words[i] = __shfl_xor_sync(~0u, words[i], distance);
  memcpy(&state, words, sizeof(State));
  return state;
}

// Reductions that need as many bytes share them. `gpu/grid.py` counts what a launch asks for.
#ifdef __CUDACC__
template <int BYTES> DEVICE void* scratch() {
  __shared__ u64 memory[(BYTES + 7) / 8];
  return memory;
}

DEVICE void* cluster_scratch() {
  __shared__ u64 memory[4];
  return memory;
}

DEVICE void cluster_sync() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

// No block may end while another can still read its shared memory. Nothing is published here, so
// this barrier needs no fence.
DEVICE void leave_cluster() { asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory"); }

DEVICE const void* in_block(u32 rank, const void* shared) {
  const void* theirs;
  asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(shared), "r"(rank));
  return theirs;
}
#endif

// Merges the states of COUNT threads that are STRIDE apart, always in the same order.
// Every thread of the block calls it, and gets the result of its own group.
template <int THREADS, int STRIDE, int COUNT, class State, class Merge>
DEVICE State combine(State state, Merge merge) {
  constexpr int GROUP = STRIDE * COUNT;
  UNROLLED for (int distance = STRIDE; distance < GROUP && distance < 32; distance *= 2)
    state = merge(state, shuffle_xor(state, distance));
  if constexpr (STRIDE == 1 && GROUP > 32) {  // One value a warp, then shuffles again.
    constexpr int WARPS = GROUP / 32;
    State* warps = (State*)scratch<sizeof(State) * THREADS / 32>();
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = state;
    __syncthreads();
    state = warps[threadIdx.x / GROUP * WARPS + threadIdx.x % WARPS];
    __syncthreads();
    UNROLLED for (int distance = 1; distance < WARPS; distance *= 2)
      state = merge(state, shuffle_xor(state, distance));
  } else if constexpr (COUNT > 1 && GROUP > 32) {
    constexpr int APART = STRIDE > 32 ? STRIDE : 32;
    State* threads = (State*)scratch<sizeof(State) * THREADS>();
    threads[threadIdx.x] = state;
    __syncthreads();
    const State* group = threads + threadIdx.x / GROUP * GROUP + threadIdx.x % APART;
    state = group[0];
    UNROLLED for (int i = APART; i < GROUP; i += APART) state = merge(state, group[i]);
    __syncthreads();
  }
  return state;
}

// Merges the states of a cluster's blocks, in each of which all the threads already agree.
// Calls take `turn`s at two slots. A slot is written again only after the barrier of the call
// between, which no thread reaches before it has read that slot.
template <int BLOCKS, class State, class Merge>
DEVICE State combine_cluster(State state, Merge merge, u32 turn) {
  static_assert(sizeof(State) <= 16);
  State* own = (State*)((char*)cluster_scratch() + turn % 2 * 16);
  if (threadIdx.x == 0) *own = state;
  cluster_sync();
  state = *(const State*)in_block(threadIdx.x % BLOCKS, own);
  UNROLLED for (int distance = 1; distance < BLOCKS; distance *= 2)
    state = merge(state, shuffle_xor(state, distance));
  return state;
}

// Scans.

// What a thread learns of its group: the merge of the states before its own, and of them all.
template <class State> struct Prefix { State before, total; };

// Widens a prefix to the threads that are less than END apart, from those less than START apart.
template <int START, int END, class State, class Merge>
DEVICE Prefix<State> shuffled_prefix(Prefix<State> own, Merge merge) {
  UNROLLED for (int distance = START; distance < END; distance *= 2) {
    const State other = shuffle_xor(own.total, distance);
    if (threadIdx.x & distance) own.before = merge(other, own.before);
    own.total = merge(other, own.total);
  }
  return own;
}

// As `combine`, with the same scratch space, but each thread also learns what came before it.
template <int THREADS, int STRIDE, int COUNT, class State, class Merge>
DEVICE Prefix<State> prefix(State state, State identity, Merge merge) {
  constexpr int GROUP = STRIDE * COUNT;
  const auto own = shuffled_prefix<STRIDE, (GROUP < 32 ? GROUP : 32)>(Prefix<State>{identity, state}, merge);
  if constexpr (COUNT == 1 || GROUP <= 32) return own;
  else {
    Prefix<State> all{identity, identity};
    if constexpr (STRIDE == 1) {  // Each warp scans the totals of all the warps.
      constexpr int WARPS = GROUP / 32;
      State* warps = (State*)scratch<sizeof(State) * THREADS / 32>();
      if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = own.total;
      __syncthreads();
      all.total = warps[threadIdx.x / GROUP * WARPS + threadIdx.x % WARPS];
      __syncthreads();
      all = shuffled_prefix<1, WARPS>(all, merge);
      all.before = shuffle_xor(all.before, (threadIdx.x ^ threadIdx.x / 32) % WARPS);  // This warp's.
    } else {
      constexpr int APART = STRIDE > 32 ? STRIDE : 32;
      State* threads = (State*)scratch<sizeof(State) * THREADS>();
      threads[threadIdx.x] = own.total;
      __syncthreads();
      const State* group = threads + threadIdx.x / GROUP * GROUP + threadIdx.x % APART;
      _Pragma("unroll 4") for (int i = 0; i < GROUP; i += APART) {
        if (i == threadIdx.x % GROUP / APART * APART) all.before = all.total;
        all.total = merge(all.total, group[i]);
      }
      __syncthreads();
    }
    return {merge(all.before, own.before), all.total};
  }
}

// The states of several rows, which pass the same barriers together.
template <class State, int N> struct alignas(sizeof(State) * N < 8 ? sizeof(State) * N : 8) Together { State rows[N]; };

// Turns the lanes of one step into running values. Lane `j` belongs to row `j % ROWS`, whose
// earlier steps have gone into its `carry`. That may be of a wider type, with a merge of its own.
template <int THREADS, int STRIDE, int COUNT, int TOGETHER, class State, int N, class Carry, int ROWS, class Merge, class WideMerge>
DEVICE void scan_step(State (&lanes)[N], Carry (&carry)[ROWS], State identity, Merge merge, WideMerge wide_merge) {
  using States = Together<State, TOGETHER>;
  const auto merge_each = [&](States a, States b) {
    UNROLLED for (int i = 0; i < TOGETHER; i++) a.rows[i] = merge(a.rows[i], b.rows[i]);
    return a;
  };
  UNROLLED for (int j = ROWS; j < N; j++) lanes[j] = merge(lanes[j - ROWS], lanes[j]);
  UNROLLED for (int first = 0; first < ROWS; first += TOGETHER) {
    States own, none;
    UNROLLED for (int i = 0; i < TOGETHER; i++) own.rows[i] = lanes[N - ROWS + first + i], none.rows[i] = identity;
    const auto group = prefix<THREADS, STRIDE, COUNT>(own, none, merge_each);
    UNROLLED for (int i = 0; i < TOGETHER; i++) {
      const int row = first + i;
      const State start = COUNT == 1 ? State(carry[row]) : merge(State(carry[row]), group.before.rows[i]);
      carry[row] = wide_merge(carry[row], Carry(group.total.rows[i]));
      UNROLLED for (int j = row; j < N; j += ROWS) lanes[j] = merge(start, lanes[j]);
    }
  }
}

// True in the one block that arrives last, which then sees all that the others have stored.
// The count wraps round to 0, so it is ready for the next launch.
DEVICE bool is_last_block(u32* arrived, u32 blocks) {
  u32* is_last = (u32*)scratch<sizeof(u32)>();
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) *is_last = atomicInc(arrived, blocks - 1) == blocks - 1;
  __syncthreads();
  const bool answer = *is_last;
  __syncthreads();
  if (answer) __threadfence();
  return answer;
}
