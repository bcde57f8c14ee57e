// Plain C++ for any little-endian CPU, and the definition of what the other headers do.
// The loops are short and of fixed length, so compilers map them to whatever vectors there are.
#pragma once

namespace {

constexpr int kLanes = 4, kFloatVectors = 2, kFloatRows = 6;

struct F32 {
  float v[kLanes];
};
struct I32 {
  int32_t v[kLanes];
};

template <class Vector, class Function>
STAPES_INLINE Vector each_lane(Function f) {
  Vector result;
  for (int i = 0; i < kLanes; ++i) result.v[i] = f(i);
  return result;
}

// The vector whose lane i is an expression of i.
#define EACH_LANE(Vector, expression) each_lane<Vector>([&](int i) { return expression; })

template <class To, class From>
STAPES_INLINE To same_bits(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Multiplying by 2^112 moves the exponent bias from 15 to 127, subnormals included.
STAPES_INLINE float from_half(uint32_t half) {
  const uint32_t top_exponent = (half & 0x7C00) == 0x7C00 ? 0x7F800000 : 0;
  return same_bits<float>((half & 0x8000) << 16 | (half & 0x7FFF) << 13 | top_exponent) * 0x1p112f;
}

STAPES_INLINE uint16_t to_half(float x) {
  const uint32_t bits = same_bits<uint32_t>(fabsf(x) * 0x1p-112f);
  const uint32_t nearest = (bits + 0xFFF + (bits >> 13 & 1)) >> 13;
  return uint16_t((same_bits<uint32_t>(x) >> 16 & 0x8000) | (nearest < 0x7C00 ? nearest : 0x7C00));
}

STAPES_INLINE void prefetch(const void*) {}

// uint16_t is the storage of a half-precision float.
STAPES_INLINE F32 splat(float x) { return {{x, x, x, x}}; }
STAPES_INLINE F32 load(const float* p) { return EACH_LANE(F32, p[i]); }
STAPES_INLINE void store(float* p, F32 a) { memcpy(p, &a, sizeof a); }
STAPES_INLINE F32 load(const uint16_t* p) { return EACH_LANE(F32, from_half(p[i])); }
STAPES_INLINE void store(uint16_t* p, F32 a) {
  for (int i = 0; i < kLanes; ++i) p[i] = to_half(a.v[i]);
}
STAPES_INLINE F32 load(const int8_t* p) { return EACH_LANE(F32, float(p[i])); }

STAPES_INLINE F32 operator+(F32 a, F32 b) { return EACH_LANE(F32, a.v[i] + b.v[i]); }
STAPES_INLINE F32 operator-(F32 a, F32 b) { return EACH_LANE(F32, a.v[i] - b.v[i]); }
STAPES_INLINE F32 operator*(F32 a, F32 b) { return EACH_LANE(F32, a.v[i] * b.v[i]); }
STAPES_INLINE F32 operator/(F32 a, F32 b) { return EACH_LANE(F32, a.v[i] / b.v[i]); }
STAPES_INLINE F32 mul_add(F32 a, F32 b, F32 c) { return a * b + c; }
STAPES_INLINE F32 max(F32 a, F32 b) { return EACH_LANE(F32, a.v[i] > b.v[i] ? a.v[i] : b.v[i]); }
STAPES_INLINE F32 abs(F32 a) { return EACH_LANE(F32, fabsf(a.v[i])); }
STAPES_INLINE F32 sqrt(F32 a) { return EACH_LANE(F32, sqrtf(a.v[i])); }
STAPES_INLINE float reduce_sum(F32 a) { return (a.v[0] + a.v[2]) + (a.v[1] + a.v[3]); }
STAPES_INLINE float reduce_max(F32 a) {
  float best = a.v[0];
  for (float x : a.v) best = x > best ? x : best;
  return best;
}

STAPES_INLINE I32 splat_int(int32_t x) { return {{x, x, x, x}}; }
STAPES_INLINE I32 load_bits(const void* p) {
  I32 a;
  memcpy(&a, p, sizeof a);
  return a;
}
STAPES_INLINE void store_bits(void* p, I32 a) { memcpy(p, &a, sizeof a); }
STAPES_INLINE I32 operator+(I32 a, I32 b) {
  return EACH_LANE(I32, int32_t(uint32_t(a.v[i]) + uint32_t(b.v[i])));
}
STAPES_INLINE I32 operator&(I32 a, I32 b) { return EACH_LANE(I32, a.v[i] & b.v[i]); }
STAPES_INLINE I32 operator|(I32 a, I32 b) { return EACH_LANE(I32, a.v[i] | b.v[i]); }
STAPES_INLINE I32 operator^(I32 a, I32 b) { return EACH_LANE(I32, a.v[i] ^ b.v[i]); }
STAPES_INLINE I32 operator<<(I32 a, int n) {
  return EACH_LANE(I32, int32_t(uint32_t(a.v[i]) << n));
}
STAPES_INLINE I32 operator>>(I32 a, int n) { return EACH_LANE(I32, a.v[i] >> n); }

// a * b + c in each 16-bit word, which wraps.
STAPES_INLINE I32 mul_add_words(I32 a, I32 b, I32 c) {
  struct Words {
    uint16_t v[2 * kLanes];
  };
  Words x = same_bits<Words>(a), y = same_bits<Words>(b), z = same_bits<Words>(c);
  for (int i = 0; i < 2 * kLanes; ++i) z.v[i] = uint16_t(uint32_t{x.v[i]} * y.v[i] + z.v[i]);
  return same_bits<I32>(z);
}

// Replaces each byte, which is below 16, by that entry of the table.
STAPES_INLINE I32 look_up(const uint8_t* table, I32 a) {
  uint8_t bytes[sizeof a];
  memcpy(bytes, &a, sizeof a);
  for (uint8_t& byte : bytes) byte = table[byte];
  return same_bits<I32>(bytes);
}

STAPES_INLINE F32 as_float(I32 a) { return same_bits<F32>(a); }
STAPES_INLINE I32 as_bits(F32 a) { return same_bits<I32>(a); }
STAPES_INLINE F32 to_float(I32 a) { return EACH_LANE(F32, float(a.v[i])); }

// Ties go to even. |a| must be below 2^22: adding 1.5 * 2^23 leaves the integer in the low bits.
STAPES_INLINE I32 to_nearest(F32 a) {
  return as_bits(a + splat(0x1.8p23f)) + splat_int(-0x4B400000);
}

// The even lanes, or the odd lanes, of a and then of b. Wider vectors do this within each quad of 4
// lanes, and also have even_quads and odd_quads.
STAPES_INLINE F32 evens(F32 a, F32 b) { return {{a.v[0], a.v[2], b.v[0], b.v[2]}}; }
STAPES_INLINE F32 odds(F32 a, F32 b) { return {{a.v[1], a.v[3], b.v[1], b.v[3]}}; }

// Narrows the 32 integers of a block to bytes.
STAPES_INLINE void store_block(int8_t* p, const I32* a) {
  for (int i = 0; i < 32; ++i) p[i] = int8_t(a[i / kLanes].v[i % kLanes]);
}

}  // namespace

#include "unmasked.h"
