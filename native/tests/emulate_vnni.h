// Forced into a test build, this makes its "avx512" back end the VNNI one, with the one VNNI
// instruction spelled out exactly in AVX-512BW. No emulator in Debian runs AVX-512.
#pragma once

#if defined(STAPES_AVX512)
#include <immintrin.h>

#define STAPES_AVX512VNNI
#define _mm512_dpbusd_epi32 emulated_dpbusd

// sum + the four products, in each 32-bit lane, of unsigned bytes of a with signed bytes of b.
static inline __m512i emulated_dpbusd(__m512i sum, __m512i a, __m512i b) {
  const __m512i even = _mm512_madd_epi16(_mm512_and_si512(a, _mm512_set1_epi16(0xFF)),
                                         _mm512_srai_epi16(_mm512_slli_epi16(b, 8), 8));
  const __m512i odd = _mm512_madd_epi16(_mm512_srli_epi16(a, 8), _mm512_srai_epi16(b, 8));
  return _mm512_add_epi32(sum, _mm512_add_epi32(even, odd));
}
#endif
