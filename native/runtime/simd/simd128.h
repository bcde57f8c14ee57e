// WebAssembly's SIMD128: 4 lanes. Its results are those of portable.h, bit for bit. With relaxed
// SIMD, a multiply-add is fused where the CPU can do that.
#pragma once

#include <wasm_simd128.h>

namespace {

constexpr int kLanes = 4, kFloatVectors = 4, kFloatRows = 2;

struct F32 {
  v128_t v;
};
struct I32 {
  v128_t v;
};

STAPES_INLINE void prefetch(const void*) {}

// Keeps a sum where the source has it. Clang would put all of a tile's loads first, and a browser,
// which keeps the order, would spill them.
STAPES_INLINE I32 in_order(I32 sum) {
  __asm__ volatile("" : "+r"(sum.v));
  return sum;
}

STAPES_INLINE I32 splat_int(int32_t x) { return {wasm_i32x4_splat(x)}; }
STAPES_INLINE I32 load_bits(const void* p) { return {wasm_v128_load(p)}; }
STAPES_INLINE void store_bits(void* p, I32 a) { wasm_v128_store(p, a.v); }
STAPES_INLINE I32 operator+(I32 a, I32 b) { return {wasm_i32x4_add(a.v, b.v)}; }
STAPES_INLINE I32 operator&(I32 a, I32 b) { return {wasm_v128_and(a.v, b.v)}; }
STAPES_INLINE I32 operator|(I32 a, I32 b) { return {wasm_v128_or(a.v, b.v)}; }
STAPES_INLINE I32 operator^(I32 a, I32 b) { return {wasm_v128_xor(a.v, b.v)}; }
STAPES_INLINE I32 operator<<(I32 a, int n) { return {wasm_i32x4_shl(a.v, n)}; }
STAPES_INLINE I32 operator>>(I32 a, int n) { return {wasm_i32x4_shr(a.v, n)}; }
STAPES_INLINE I32 mul_add_words(I32 a, I32 b, I32 c) {
  return {wasm_i16x8_add(wasm_i16x8_mul(a.v, b.v), c.v)};
}
STAPES_INLINE I32 look_up(const uint8_t* table, I32 bytes) {
  return {wasm_i8x16_swizzle(wasm_v128_load(table), bytes.v)};
}

STAPES_INLINE F32 splat(float x) { return {wasm_f32x4_splat(x)}; }
STAPES_INLINE F32 operator+(F32 a, F32 b) { return {wasm_f32x4_add(a.v, b.v)}; }
STAPES_INLINE F32 operator-(F32 a, F32 b) { return {wasm_f32x4_sub(a.v, b.v)}; }
STAPES_INLINE F32 operator*(F32 a, F32 b) { return {wasm_f32x4_mul(a.v, b.v)}; }
STAPES_INLINE F32 operator/(F32 a, F32 b) { return {wasm_f32x4_div(a.v, b.v)}; }
#if defined(STAPES_RELAXED)
STAPES_INLINE F32 mul_add(F32 a, F32 b, F32 c) { return {wasm_f32x4_relaxed_madd(a.v, b.v, c.v)}; }
#else
STAPES_INLINE F32 mul_add(F32 a, F32 b, F32 c) { return a * b + c; }
#endif
STAPES_INLINE F32 max(F32 a, F32 b) { return {wasm_f32x4_pmax(b.v, a.v)}; }
STAPES_INLINE F32 abs(F32 a) { return {wasm_f32x4_abs(a.v)}; }
STAPES_INLINE F32 sqrt(F32 a) { return {wasm_f32x4_sqrt(a.v)}; }

STAPES_INLINE F32 as_float(I32 a) { return {a.v}; }
STAPES_INLINE I32 as_bits(F32 a) { return {a.v}; }
STAPES_INLINE F32 to_float(I32 a) { return {wasm_f32x4_convert_i32x4(a.v)}; }
STAPES_INLINE I32 to_nearest(F32 a) {
  return as_bits(a + splat(0x1.8p23f)) + splat_int(-0x4B400000);
}

STAPES_INLINE F32 evens(F32 a, F32 b) { return {wasm_i32x4_shuffle(a.v, b.v, 0, 2, 4, 6)}; }
STAPES_INLINE F32 odds(F32 a, F32 b) { return {wasm_i32x4_shuffle(a.v, b.v, 1, 3, 5, 7)}; }

template <class Op>
STAPES_INLINE float reduce(F32 a, Op op) {
  a = op(a, F32{wasm_i32x4_shuffle(a.v, a.v, 2, 3, 2, 3)});
  return wasm_f32x4_extract_lane(op(a, odds(a, a)).v, 0);
}
STAPES_INLINE float reduce_sum(F32 a) {
  return reduce(a, [](F32 x, F32 y) { return x + y; });
}
STAPES_INLINE float reduce_max(F32 a) { return reduce(a, max); }

STAPES_INLINE F32 load(const float* p) { return {wasm_v128_load(p)}; }
STAPES_INLINE void store(float* p, F32 a) { wasm_v128_store(p, a.v); }
STAPES_INLINE F32 load(const uint16_t* p) {
  const I32 half{wasm_i32x4_load16x4(p)}, top = splat_int(0x7C00);
  const I32 special = I32{wasm_i32x4_eq((half & top).v, top.v)} & splat_int(0x7F800000);
  return as_float((half << 13 & splat_int(int32_t(0x8FFFE000))) | special) * splat(0x1p112f);
}
STAPES_INLINE void store(uint16_t* p, F32 a) {
  const I32 bits = as_bits(abs(a) * splat(0x1p-112f));
  const v128_t nearest =
      wasm_u32x4_shr((bits + splat_int(0xFFF) + (bits >> 13 & splat_int(1))).v, 13);
  const I32 half =
      I32{wasm_u32x4_min(nearest, splat_int(0x7C00).v)} | (as_bits(a) >> 16 & splat_int(0x8000));
  wasm_v128_store64_lane(p, wasm_u16x8_narrow_i32x4(half.v, half.v), 0);
}
STAPES_INLINE F32 load(const int8_t* p) {
  const v128_t words = wasm_i16x8_extend_low_i8x16(wasm_v128_load32_zero(p));
  return to_float({wasm_i32x4_extend_low_i16x8(words)});
}

STAPES_INLINE void store_block(int8_t* p, const I32* a) {
  for (int i = 0; i < 2; ++i, a += 4) {
    wasm_v128_store(p + 16 * i, wasm_i8x16_narrow_i16x8(wasm_i16x8_narrow_i32x4(a[0].v, a[1].v),
                                                        wasm_i16x8_narrow_i32x4(a[2].v, a[3].v)));
  }
}

}  // namespace

#include "unmasked.h"
