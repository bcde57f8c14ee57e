// AVX-512: 32 registers of 16 lanes.
#pragma once

#include "x86.h"

namespace {

constexpr int kLanes = 16, kFloatVectors = 4, kFloatRows = 6;

struct F32 {
  __m512 v;
};
struct I32 {
  __m512i v;
};

STAPES_INLINE F32 splat(float x) { return {_mm512_set1_ps(x)}; }
STAPES_INLINE F32 load(const float* p) { return {_mm512_loadu_ps(p)}; }
STAPES_INLINE void store(float* p, F32 a) { _mm512_storeu_ps(p, a.v); }
STAPES_INLINE F32 load(const uint16_t* p) {
  return {_mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(p)))};
}
STAPES_INLINE void store(uint16_t* p, F32 a) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(p), _mm512_cvtps_ph(a.v, 0));
}
STAPES_INLINE F32 load(const int8_t* p) {
  return {_mm512_cvtepi32_ps(
      _mm512_cvtepi8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p))))};
}

STAPES_INLINE F32 load_first(const float* p, int lanes, float fill) {
  return {_mm512_mask_loadu_ps(splat(fill).v, __mmask16((1 << lanes) - 1), p)};
}
STAPES_INLINE void store_first(float* p, int lanes, F32 a) {
  _mm512_mask_storeu_ps(p, __mmask16((1 << lanes) - 1), a.v);
}

STAPES_INLINE F32 operator+(F32 a, F32 b) { return {_mm512_add_ps(a.v, b.v)}; }
STAPES_INLINE F32 operator-(F32 a, F32 b) { return {_mm512_sub_ps(a.v, b.v)}; }
STAPES_INLINE F32 operator*(F32 a, F32 b) { return {_mm512_mul_ps(a.v, b.v)}; }
STAPES_INLINE F32 operator/(F32 a, F32 b) { return {_mm512_div_ps(a.v, b.v)}; }
STAPES_INLINE F32 mul_add(F32 a, F32 b, F32 c) { return {_mm512_fmadd_ps(a.v, b.v, c.v)}; }
STAPES_INLINE F32 max(F32 a, F32 b) { return {_mm512_max_ps(a.v, b.v)}; }
STAPES_INLINE F32 abs(F32 a) { return {_mm512_andnot_ps(_mm512_set1_ps(-0.0f), a.v)}; }
STAPES_INLINE F32 sqrt(F32 a) { return {_mm512_sqrt_ps(a.v)}; }

STAPES_INLINE I32 splat_int(int32_t x) { return {_mm512_set1_epi32(x)}; }
STAPES_INLINE I32 load_bits(const void* p) {
  return {_mm512_loadu_si512(static_cast<const __m512i*>(p))};
}
STAPES_INLINE void store_bits(void* p, I32 a) {
  _mm512_storeu_si512(static_cast<__m512i*>(p), a.v);
}
STAPES_INLINE I32 operator+(I32 a, I32 b) { return {_mm512_add_epi32(a.v, b.v)}; }
STAPES_INLINE I32 operator&(I32 a, I32 b) { return {_mm512_and_si512(a.v, b.v)}; }
STAPES_INLINE I32 operator|(I32 a, I32 b) { return {_mm512_or_si512(a.v, b.v)}; }
STAPES_INLINE I32 operator^(I32 a, I32 b) { return {_mm512_xor_si512(a.v, b.v)}; }
STAPES_INLINE I32 operator<<(I32 a, int n) { return {_mm512_slli_epi32(a.v, n)}; }
STAPES_INLINE I32 operator>>(I32 a, int n) { return {_mm512_srai_epi32(a.v, n)}; }

STAPES_INLINE I32 mul_add_words(I32 a, I32 b, I32 c) {
  return {_mm512_add_epi16(_mm512_mullo_epi16(a.v, b.v), c.v)};
}
STAPES_INLINE I32 look_up(const uint8_t* table, I32 bytes) {
  const __m128i entries = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table));
  return {_mm512_shuffle_epi8(_mm512_broadcast_i32x4(entries), bytes.v)};
}

STAPES_INLINE F32 to_float(I32 a) { return {_mm512_cvtepi32_ps(a.v)}; }
STAPES_INLINE I32 to_nearest(F32 a) { return {_mm512_cvtps_epi32(a.v)}; }
STAPES_INLINE F32 as_float(I32 a) { return {_mm512_castsi512_ps(a.v)}; }
STAPES_INLINE I32 as_bits(F32 a) { return {_mm512_castps_si512(a.v)}; }

STAPES_INLINE F32 swap_neighbours(F32 a) { return {_mm512_permute_ps(a.v, 0xB1)}; }
STAPES_INLINE F32 evens(F32 a, F32 b) { return {_mm512_shuffle_ps(a.v, b.v, 0x88)}; }
STAPES_INLINE F32 odds(F32 a, F32 b) { return {_mm512_shuffle_ps(a.v, b.v, 0xDD)}; }
STAPES_INLINE F32 even_quads(F32 a, F32 b) { return {_mm512_shuffle_f32x4(a.v, b.v, 0x88)}; }
STAPES_INLINE F32 odd_quads(F32 a, F32 b) { return {_mm512_shuffle_f32x4(a.v, b.v, 0xDD)}; }

STAPES_INLINE float reduce_sum(F32 a) {
  return reduce_sum(_mm256_add_ps(_mm512_castps512_ps256(a.v), _mm512_extractf32x8_ps(a.v, 1)));
}
STAPES_INLINE float reduce_max(F32 a) {
  return reduce_max(_mm256_max_ps(_mm512_castps512_ps256(a.v), _mm512_extractf32x8_ps(a.v, 1)));
}

STAPES_INLINE void store_block(int8_t* p, const I32* a) {
  const __m512i words = _mm512_packs_epi32(a[0].v, a[1].v);
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 0, 0, 0, 0, 0, 0, 0, 0);
  const __m512i bytes = _mm512_permutexvar_epi32(order, _mm512_packs_epi16(words, words));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(p), _mm512_castsi512_si256(bytes));
}

}  // namespace
