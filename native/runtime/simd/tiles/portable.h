// The tile in plain C++. It works on 16-bit words, which hold the sum of two products and which
// every CPU multiplies well.
#pragma once

namespace {

constexpr int kIntVectors = 2, kTileRows = 2, kByteOffset = 0, kLargestWeight = 127;
constexpr bool kNarrowSums = false, kUnrollsSteps = false;
using Layout = Plain<>;

STAPES_INLINE I32 dot(I32 sum, I32 w, const int8_t* x) {
  struct Words {
    int16_t v[2 * kLanes];
  };
  const auto low = [](int16_t word) { return int16_t(int16_t(uint16_t(word) << 8) >> 8); };
  const Words a = same_bits<Words>(w), b = same_bits<Words>(splat_int(four_bytes(x)));
  Words pairs;
  for (int i = 0; i < 2 * kLanes; ++i)
    pairs.v[i] = int16_t(low(a.v[i]) * low(b.v[i]) + (a.v[i] >> 8) * (b.v[i] >> 8));
  const I32 both = same_bits<I32>(pairs);
  return sum + (both << 16 >> 16) + (both >> 16);
}
STAPES_INLINE I32 widen(I32 sum) { return sum; }

}  // namespace

#include "stepwise.h"
