// The tile of NEON without dot products, as on a Raspberry Pi 3 or 4. The products of two steps
// fit in 16 bits, and are then added in pairs to 32.
#pragma once

namespace {

constexpr int kIntVectors = 2, kTileRows = 5, kByteOffset = 0, kLargestWeight = 127;
constexpr bool kNarrowSums = false;
using Layout = Plain<>;

template <int Rows>
struct Tile {
  STAPES_INLINE explicit Tile(const int32_t*) {
    STAPES_UNROLL
    for (int t = 0; t < Rows * kIntVectors; ++t) low[t] = high[t] = vdupq_n_s32(0);
  }

  template <class Weights>
  STAPES_INLINE void add(const Weights& w, const int8_t* x) {
    const auto bytes = [](I32 a) { return vreinterpretq_s8_s32(a.v); };
    STAPES_UNROLL
    for (int s = 0; s < kSteps; s += 2) {
      int8x16_t first[kIntVectors], second[kIntVectors];
      STAPES_UNROLL
      for (int v = 0; v < kIntVectors; ++v) {
        first[v] = bytes(w(s, v));
        second[v] = bytes(w(s + 1, v));
      }
      STAPES_UNROLL
      for (int t = 0; t < Rows * kIntVectors; ++t) {
        const int8_t* row = x + t / kIntVectors * kBlock + 4 * s;
        const int8x16_t a = first[t % kIntVectors], p = bytes(splat_int(four_bytes(row)));
        const int8x16_t b = second[t % kIntVectors], q = bytes(splat_int(four_bytes(row + 4)));
        const int16x8_t start = vmull_s8(vget_low_s8(a), vget_low_s8(p));
        low[t] = vpadalq_s16(low[t], vmlal_s8(start, vget_low_s8(b), vget_low_s8(q)));
        high[t] = vpadalq_s16(high[t], vmlal_high_s8(vmull_high_s8(a, p), b, q));
      }
    }
  }

  STAPES_INLINE I32 sum(int row, int vector) const {
    return {vpaddq_s32(low[row * kIntVectors + vector], high[row * kIntVectors + vector])};
  }

  // Two sums for each of a vector's first two outputs, and for each of its last two.
  int32x4_t low[Rows * kIntVectors], high[Rows * kIntVectors];
};

}  // namespace
