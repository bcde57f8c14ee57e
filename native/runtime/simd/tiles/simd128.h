// The tile of WebAssembly's SIMD128, which has no 8-bit multiply. Activations are stored as 16-bit
// words, and weights become the high bytes of words: a step's even ones, then its odd ones.
#pragma once

namespace {

constexpr int kIntVectors = 2, kTileRows = 5, kByteOffset = 0, kLargestWeight = 127;
constexpr bool kNarrowSums = false, kUnrollsSteps = true;

struct Layout : Plain<> {
  using Code = int16_t;

  static STAPES_INLINE void store_row(Code* x, int row, const I32* codes) {
    STAPES_UNROLL
    for (int i = 0; i < kBlock; i += 8) {
      const v128_t words = wasm_i16x8_narrow_i32x4(codes[i / 4].v, codes[i / 4 + 1].v);
      wasm_v128_store(x + row * kBlock + i,
                      wasm_i16x8_shuffle(words, words, 0, 2, 1, 3, 4, 6, 5, 7));
    }
  }
};

STAPES_INLINE I32 dot(I32 sum, I32 w, const int16_t* x) {
  const v128_t even = wasm_i16x8_shl(w.v, 8), odd = (w & splat_int(int32_t(0xFF00FF00))).v;
  return in_order(sum + I32{wasm_i32x4_dot_i16x8(even, wasm_v128_load32_splat(x))} +
                  I32{wasm_i32x4_dot_i16x8(odd, wasm_v128_load32_splat(x + 2))});
}
STAPES_INLINE I32 widen(I32 sum) { return sum >> 8; }

}  // namespace

#include "stepwise.h"
