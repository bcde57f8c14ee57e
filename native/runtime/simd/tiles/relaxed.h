// The tile of WebAssembly's relaxed SIMD. Its dot product gives the same result on every CPU only
// if one side has 7 bits, so the weights do.
#pragma once

namespace {

constexpr int kIntVectors = 2, kTileRows = 5, kByteOffset = 64, kLargestWeight = 63;
constexpr bool kNarrowSums = false, kUnrollsSteps = true;
using Layout = Plain<>;

STAPES_INLINE I32 dot(I32 sum, I32 w, const int8_t* x) {
  return in_order({wasm_i32x4_relaxed_dot_i8x16_i7x16_add(wasm_v128_load32_splat(x), w.v, sum.v)});
}
STAPES_INLINE I32 widen(I32 sum) { return sum; }

}  // namespace

#include "stepwise.h"
