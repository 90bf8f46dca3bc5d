// The memory floor: reads and writes so many bytes, on every core, and computes nothing.
#include <immintrin.h>
#include <omp.h>
#include <stddef.h>

// The processor's own vectors. A compiler would take wider ones through the stack.
#ifdef __AVX512F__
typedef __m512i Vector;
#define store_past_the_cache _mm512_stream_si512
#else
typedef __m256i Vector;
#define store_past_the_cache _mm256_stream_si256
#endif

enum { PER_LINE = 64 / sizeof(Vector), STEP = 16 };  // The lines read between turns of writing.

static inline void store_line(Vector *to, Vector value, int streaming) {
  for (int i = 0; i < PER_LINE; i++)
    if (streaming) store_past_the_cache(to + i, value);
    else to[i] = value;
}

// Sizes are in lines of 64 bytes. Each thread reads `streams` stretches side by side, which keeps
// more misses in flight than one does.
long long move(const Vector *in, size_t reads, Vector *out, size_t writes, int streams, int streaming) {
  long long total = 0;
#pragma omp parallel reduction(^ : total)
  {
    size_t threads = omp_get_num_threads(), me = omp_get_thread_num();
    size_t stretch = reads / threads / streams, share = writes / threads, written = 0;
    const Vector *from = in + me * streams * stretch * PER_LINE;
    Vector *to = out + me * share * PER_LINE, seen = {0};
    double pace = (double)share / (stretch + 1);
    for (size_t i = 0; i < stretch; i += STEP) {
      size_t end = i + STEP < stretch ? i + STEP : stretch;
      for (size_t j = i; j < end; j++)
        for (int s = 0; s < streams; s++)
          for (int k = 0; k < PER_LINE; k++) seen ^= from[(s * stretch + j) * PER_LINE + k];
      for (size_t due = end * pace; written < due; written++)
        store_line(to + written * PER_LINE, seen, streaming);
    }
    for (; written < share; written++) store_line(to + written * PER_LINE, seen, streaming);
    _mm_sfence();
    for (size_t i = 0; i < sizeof seen / sizeof total; i++) total ^= seen[i];
  }
  return total;
}
