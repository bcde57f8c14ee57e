// Forced into a test build, this makes its "avx2" back end the AVX-VNNI one, and its "avx512" back
// end the VNNI one, with the one instruction that they add spelled out exactly. No emulator in
// Debian runs either.
#pragma once

#if defined(STAPES_AVX512)
#undef STAPES_AVX512
#define STAPES_AVX512VNNI
#define STAPES_EMULATED_VNNI __m512i
#define EMULATED(name) _mm512_##name
#elif defined(STAPES_AVX2)
#undef STAPES_AVX2
#define STAPES_AVXVNNI
#define STAPES_EMULATED_VNNI __m256i
#define EMULATED(name) _mm256_##name
#endif

#if defined(STAPES_EMULATED_VNNI)
#include <immintrin.h>

using Emulated = STAPES_EMULATED_VNNI;

// sum + the four products, in each 32-bit lane, of unsigned bytes of a with signed bytes of b.
static inline Emulated emulated_dpbusd(Emulated sum, Emulated a, Emulated b) {
  const auto odd = [](Emulated x, Emulated y) {
    return EMULATED(madd_epi16)(EMULATED(srli_epi16)(x, 8), EMULATED(srai_epi16)(y, 8));
  };
  const Emulated even = odd(EMULATED(slli_epi16)(a, 8), EMULATED(slli_epi16)(b, 8));
  return EMULATED(add_epi32)(sum, EMULATED(add_epi32)(even, odd(a, b)));
}
#endif
