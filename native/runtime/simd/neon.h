// NEON on 64-bit Arm: 32 registers of 4 lanes.
#pragma once

#include <arm_neon.h>

namespace {

constexpr int kLanes = 4, kFloatVectors = 4, kFloatRows = 6;

struct F32 {
  float32x4_t v;
};
struct I32 {
  int32x4_t v;
};

STAPES_INLINE void prefetch(const void* p) { __builtin_prefetch(p, 0, 2); }

STAPES_INLINE F32 splat(float x) { return {vdupq_n_f32(x)}; }
STAPES_INLINE F32 load(const float* p) { return {vld1q_f32(p)}; }
STAPES_INLINE void store(float* p, F32 a) { vst1q_f32(p, a.v); }
STAPES_INLINE F32 load(const uint16_t* p) {
  return {vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p)))};
}
STAPES_INLINE void store(uint16_t* p, F32 a) {
  vst1_u16(p, vreinterpret_u16_f16(vcvt_f16_f32(a.v)));
}
STAPES_INLINE F32 load(const int8_t* p) {
  int32_t bytes;
  memcpy(&bytes, p, sizeof bytes);
  const int16x8_t words = vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(bytes)));
  return {vcvtq_f32_s32(vmovl_s16(vget_low_s16(words)))};
}

STAPES_INLINE F32 operator+(F32 a, F32 b) { return {vaddq_f32(a.v, b.v)}; }
STAPES_INLINE F32 operator-(F32 a, F32 b) { return {vsubq_f32(a.v, b.v)}; }
STAPES_INLINE F32 operator*(F32 a, F32 b) { return {vmulq_f32(a.v, b.v)}; }
STAPES_INLINE F32 operator/(F32 a, F32 b) { return {vdivq_f32(a.v, b.v)}; }
STAPES_INLINE F32 mul_add(F32 a, F32 b, F32 c) { return {vfmaq_f32(c.v, a.v, b.v)}; }
STAPES_INLINE F32 max(F32 a, F32 b) { return {vmaxq_f32(a.v, b.v)}; }
STAPES_INLINE F32 abs(F32 a) { return {vabsq_f32(a.v)}; }
STAPES_INLINE F32 sqrt(F32 a) { return {vsqrtq_f32(a.v)}; }
STAPES_INLINE float reduce_sum(F32 a) { return vaddvq_f32(a.v); }
STAPES_INLINE float reduce_max(F32 a) { return vmaxvq_f32(a.v); }

STAPES_INLINE I32 splat_int(int32_t x) { return {vdupq_n_s32(x)}; }
STAPES_INLINE I32 load_bits(const void* p) {
  return {vreinterpretq_s32_s8(vld1q_s8(static_cast<const int8_t*>(p)))};
}
STAPES_INLINE void store_bits(void* p, I32 a) {
  vst1q_s8(static_cast<int8_t*>(p), vreinterpretq_s8_s32(a.v));
}
STAPES_INLINE I32 operator+(I32 a, I32 b) {
  return {vreinterpretq_s32_u32(vaddq_u32(vreinterpretq_u32_s32(a.v), vreinterpretq_u32_s32(b.v)))};
}
STAPES_INLINE I32 operator&(I32 a, I32 b) { return {vandq_s32(a.v, b.v)}; }
STAPES_INLINE I32 operator|(I32 a, I32 b) { return {vorrq_s32(a.v, b.v)}; }
STAPES_INLINE I32 operator^(I32 a, I32 b) { return {veorq_s32(a.v, b.v)}; }
STAPES_INLINE I32 operator<<(I32 a, int n) { return {vshlq_s32(a.v, vdupq_n_s32(n))}; }
STAPES_INLINE I32 operator>>(I32 a, int n) { return a << -n; }

STAPES_INLINE I32 mul_add_words(I32 a, I32 b, I32 c) {
  const auto words = [](I32 x) { return vreinterpretq_u16_s32(x.v); };
  return {vreinterpretq_s32_u16(vmlaq_u16(words(c), words(a), words(b)))};
}
STAPES_INLINE I32 look_up(const uint8_t* table, I32 bytes) {
  return {vreinterpretq_s32_u8(vqtbl1q_u8(vld1q_u8(table), vreinterpretq_u8_s32(bytes.v)))};
}

STAPES_INLINE F32 to_float(I32 a) { return {vcvtq_f32_s32(a.v)}; }
STAPES_INLINE I32 to_nearest(F32 a) { return {vcvtnq_s32_f32(a.v)}; }
STAPES_INLINE F32 as_float(I32 a) { return {vreinterpretq_f32_s32(a.v)}; }
STAPES_INLINE I32 as_bits(F32 a) { return {vreinterpretq_s32_f32(a.v)}; }

STAPES_INLINE F32 evens(F32 a, F32 b) { return {vuzp1q_f32(a.v, b.v)}; }
STAPES_INLINE F32 odds(F32 a, F32 b) { return {vuzp2q_f32(a.v, b.v)}; }

STAPES_INLINE void store_block(int8_t* p, const I32* a) {
  for (int i = 0; i < 4; ++i) {
    vst1_s8(p + 8 * i, vmovn_s16(vmovn_high_s32(vmovn_s32(a[2 * i].v), a[2 * i + 1].v)));
  }
}

}  // namespace

#include "unmasked.h"
