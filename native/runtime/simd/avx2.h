// AVX2 with FMA and F16C: 16 registers of 8 lanes.
#pragma once

#include "x86.h"

namespace {

constexpr int kLanes = 8, kFloatVectors = 2, kFloatRows = 6;

struct F32 {
  __m256 v;
};
struct I32 {
  __m256i v;
};

STAPES_INLINE F32 splat(float x) { return {_mm256_set1_ps(x)}; }
STAPES_INLINE F32 load(const float* p) { return {_mm256_loadu_ps(p)}; }
STAPES_INLINE void store(float* p, F32 a) { _mm256_storeu_ps(p, a.v); }
STAPES_INLINE F32 load(const uint16_t* p) {
  return {_mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p)))};
}
STAPES_INLINE void store(uint16_t* p, F32 a) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(p), _mm256_cvtps_ph(a.v, 0));
}
STAPES_INLINE F32 load(const int8_t* p) {
  return {_mm256_cvtepi32_ps(
      _mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(p))))};
}

STAPES_INLINE __m256i first_lanes(int lanes) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(lanes), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
STAPES_INLINE F32 load_first(const float* p, int lanes, float fill) {
  const __m256i mask = first_lanes(lanes);
  return {_mm256_blendv_ps(splat(fill).v, _mm256_maskload_ps(p, mask), _mm256_castsi256_ps(mask))};
}
STAPES_INLINE void store_first(float* p, int lanes, F32 a) {
  _mm256_maskstore_ps(p, first_lanes(lanes), a.v);
}

STAPES_INLINE F32 operator+(F32 a, F32 b) { return {_mm256_add_ps(a.v, b.v)}; }
STAPES_INLINE F32 operator-(F32 a, F32 b) { return {_mm256_sub_ps(a.v, b.v)}; }
STAPES_INLINE F32 operator*(F32 a, F32 b) { return {_mm256_mul_ps(a.v, b.v)}; }
STAPES_INLINE F32 operator/(F32 a, F32 b) { return {_mm256_div_ps(a.v, b.v)}; }
STAPES_INLINE F32 mul_add(F32 a, F32 b, F32 c) { return {_mm256_fmadd_ps(a.v, b.v, c.v)}; }
STAPES_INLINE F32 max(F32 a, F32 b) { return {_mm256_max_ps(a.v, b.v)}; }
STAPES_INLINE F32 abs(F32 a) { return {_mm256_andnot_ps(_mm256_set1_ps(-0.0f), a.v)}; }
STAPES_INLINE F32 sqrt(F32 a) { return {_mm256_sqrt_ps(a.v)}; }

STAPES_INLINE I32 splat_int(int32_t x) { return {_mm256_set1_epi32(x)}; }
STAPES_INLINE I32 load_bits(const void* p) {
  return {_mm256_loadu_si256(static_cast<const __m256i*>(p))};
}
STAPES_INLINE void store_bits(void* p, I32 a) {
  _mm256_storeu_si256(static_cast<__m256i*>(p), a.v);
}
STAPES_INLINE I32 operator+(I32 a, I32 b) { return {_mm256_add_epi32(a.v, b.v)}; }
STAPES_INLINE I32 operator&(I32 a, I32 b) { return {_mm256_and_si256(a.v, b.v)}; }
STAPES_INLINE I32 operator|(I32 a, I32 b) { return {_mm256_or_si256(a.v, b.v)}; }
STAPES_INLINE I32 operator^(I32 a, I32 b) { return {_mm256_xor_si256(a.v, b.v)}; }
STAPES_INLINE I32 operator<<(I32 a, int n) { return {_mm256_slli_epi32(a.v, n)}; }
STAPES_INLINE I32 operator>>(I32 a, int n) { return {_mm256_srai_epi32(a.v, n)}; }

STAPES_INLINE I32 mul_add_words(I32 a, I32 b, I32 c) {
  return {_mm256_add_epi16(_mm256_mullo_epi16(a.v, b.v), c.v)};
}
STAPES_INLINE I32 look_up(const uint8_t* table, I32 bytes) {
  const __m128i entries = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table));
  return {_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(entries), bytes.v)};
}

STAPES_INLINE F32 to_float(I32 a) { return {_mm256_cvtepi32_ps(a.v)}; }
STAPES_INLINE I32 to_nearest(F32 a) { return {_mm256_cvtps_epi32(a.v)}; }
STAPES_INLINE F32 as_float(I32 a) { return {_mm256_castsi256_ps(a.v)}; }
STAPES_INLINE I32 as_bits(F32 a) { return {_mm256_castps_si256(a.v)}; }

STAPES_INLINE F32 swap_neighbours(F32 a) { return {_mm256_permute_ps(a.v, 0xB1)}; }
STAPES_INLINE F32 evens(F32 a, F32 b) { return {_mm256_shuffle_ps(a.v, b.v, 0x88)}; }
STAPES_INLINE F32 odds(F32 a, F32 b) { return {_mm256_shuffle_ps(a.v, b.v, 0xDD)}; }
STAPES_INLINE F32 even_quads(F32 a, F32 b) { return {_mm256_permute2f128_ps(a.v, b.v, 0x20)}; }
STAPES_INLINE F32 odd_quads(F32 a, F32 b) { return {_mm256_permute2f128_ps(a.v, b.v, 0x31)}; }

STAPES_INLINE float reduce_sum(F32 a) { return reduce_sum(a.v); }
STAPES_INLINE float reduce_max(F32 a) { return reduce_max(a.v); }

STAPES_INLINE void store_block(int8_t* p, const I32* a) {
  const __m256i bytes =
      _mm256_packs_epi16(_mm256_packs_epi32(a[0].v, a[1].v), _mm256_packs_epi32(a[2].v, a[3].v));
  store_bits(p, {_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))});
}

}  // namespace
