// The tile of NEON with i8mm, whose smmla multiplies 2 rows by 2 outputs over 8 inputs. A register
// holds 8 inputs of each of two rows, or of each of two outputs.
#pragma once

namespace {

constexpr int kIntVectors = 4, kTileRows = 6, kByteOffset = 0, kLargestWeight = 127;
constexpr bool kNarrowSums = false;

struct Layout : Plain<> {
  static constexpr bool kRearranges = true;
  static STAPES_INLINE void arrange(I32& first, I32& second) {
    const int32x4x2_t outputs = vzipq_s32(first.v, second.v);
    first.v = outputs.val[0];
    second.v = outputs.val[1];
  }
  static STAPES_INLINE void restore(I32& first, I32& second) {
    const int32x4x2_t steps = vuzpq_s32(first.v, second.v);
    first.v = steps.val[0];
    second.v = steps.val[1];
  }

  static STAPES_INLINE void store_row(int8_t* x, int row, const I32* codes) {
    int8_t bytes[kBlock];
    store_block(bytes, codes);
    STAPES_UNROLL
    for (int i = 0; i < kBlock; i += 8)
      memcpy(x + row / 2 * 2 * kBlock + row % 2 * 8 + 2 * i, bytes + i, 8);
  }
};

// A last, odd row is multiplied together with whatever lies beside it.
template <int Rows>
struct Tile {
  static constexpr int kPairs = (Rows + 1) / 2;

  STAPES_INLINE explicit Tile(const int32_t*) {
    STAPES_UNROLL
    for (int t = 0; t < kPairs * kIntVectors; ++t) low[t] = high[t] = vdupq_n_s32(0);
  }

  template <class Weights>
  STAPES_INLINE void add(const Weights& w, const int8_t* x) {
    STAPES_UNROLL
    for (int s = 0; s < kSteps; s += 2) {
      int8x16_t codes[kPairs];
      STAPES_UNROLL
      for (int p = 0; p < kPairs; ++p) codes[p] = vld1q_s8(x + 2 * (p * kBlock + 4 * s));
      STAPES_UNROLL
      for (int v = 0; v < kIntVectors; ++v) {
        I32 first = w(s, v), second = w(s + 1, v);
        if constexpr (!Weights::kIsArranged) Layout::arrange(first, second);
        STAPES_UNROLL
        for (int p = 0; p < kPairs; ++p) {
          const int t = p * kIntVectors + v;
          low[t] = vmmlaq_s32(low[t], codes[p], vreinterpretq_s8_s32(first.v));
          high[t] = vmmlaq_s32(high[t], codes[p], vreinterpretq_s8_s32(second.v));
        }
      }
    }
  }

  STAPES_INLINE I32 sum(int row, int vector) const {
    const int t = row / 2 * kIntVectors + vector;
    const int64x2_t a = vreinterpretq_s64_s32(low[t]), b = vreinterpretq_s64_s32(high[t]);
    return {vreinterpretq_s32_s64(row % 2 ? vzip2q_s64(a, b) : vzip1q_s64(a, b))};
  }

  // Of a vector's first two outputs, and of its last two.
  int32x4_t low[kPairs * kIntVectors], high[kPairs * kIntVectors];
};

}  // namespace
