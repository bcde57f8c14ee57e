// The tile of NEON with Armv8.2's dot products. A row's activations of 4 steps are one register.
#pragma once

namespace {

constexpr int kIntVectors = 4, kTileRows = 5, kByteOffset = 0, kLargestWeight = 127;
constexpr bool kNarrowSums = false;
using Layout = Plain<>;

template <int Rows>
struct Tile {
  STAPES_INLINE explicit Tile(const int32_t*) {
    STAPES_UNROLL
    for (int t = 0; t < Rows * kIntVectors; ++t) sums[t] = vdupq_n_s32(0);
  }

  template <class Weights>
  STAPES_INLINE void add(const Weights& w, const int8_t* x) {
    STAPES_UNROLL
    for (int s = 0; s < kSteps; s += 4) {
      int8x16_t codes[Rows];
      STAPES_UNROLL
      for (int r = 0; r < Rows; ++r) codes[r] = vld1q_s8(x + r * kBlock + 4 * s);
      add_step<0>(w, s, codes);
      add_step<1>(w, s, codes);
      add_step<2>(w, s, codes);
      add_step<3>(w, s, codes);
    }
  }

  template <int Lane, class Weights>
  STAPES_INLINE void add_step(const Weights& w, int first, const int8x16_t* codes) {
    STAPES_UNROLL
    for (int v = 0; v < kIntVectors; ++v) {
      const int8x16_t step = vreinterpretq_s8_s32(w(first + Lane, v).v);
      STAPES_UNROLL
      for (int r = 0; r < Rows; ++r) {
        int32x4_t& sum = sums[r * kIntVectors + v];
        sum = vdotq_laneq_s32(sum, step, codes[r], Lane);
      }
    }
  }

  STAPES_INLINE I32 sum(int row, int vector) const { return {sums[row * kIntVectors + vector]}; }

  int32x4_t sums[Rows * kIntVectors];
};

}  // namespace
