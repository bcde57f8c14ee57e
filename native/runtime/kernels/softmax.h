// The second half of attention: a softmax of the scores, and its product with the values.
#pragma once

#include "functions.h"
#include "matmul.h"

namespace {

constexpr int kQueryRows = round_up(32, kTileRows);  // in `stapes bench`, 12 is slower

// An odd number of cache lines between rows keeps a column of scores out of one cache set.
constexpr size_t stride_for(int columns) { return round_up(columns, 64) + 16; }

// Turns scores into attention's weights, not yet normalised, for up to kQueryRows queries.
//
// run(score, totals) calls score(first, count, out, stride) for the scores of each range of keys.
// It returns the weights, and leaves the sum of each row's in `totals`.
template <class Format, bool = Format::kInteger>
struct Softmax {
  static size_t scratch_bytes(int rows, int keys) {
    return rows * stride_for(keys) * sizeof(float);
  }

  template <class Score>
  STAPES_INLINE Operand<Format> run(Score score, float* totals) const {
    float* scores = static_cast<float*>(scratch);
    const size_t stride = stride_for(keys);
    score(0, keys, scores, stride);
    for (int r = 0; r < rows; ++r) totals[r] = exponentiate(scores + r * stride, keys, scale);
    return {scores, stride, rows, keys, nullptr};
  }

  int rows, keys;
  float scale;
  void* scratch;
};

// Scores exist for one group of keys at a time, in the L1 cache, and go straight to int8. As in
// FlashAttention (Dao et al., 2022), a group's weights are relative to its own highest score.
// Their scale makes up the difference once the highest of all is known.
template <class Format>
struct Softmax<Format, true> {
  static constexpr size_t kStride = stride_for(kGroup);

  // Of each query, for one group.
  struct Summary {
    float peaks[round_up(kQueryRows, 16)], totals[round_up(kQueryRows, 16)];
  };

  static size_t scratch_bytes(int rows, int keys) {
    return rows * kStride * sizeof(float) + groups_in<Format>(keys) * sizeof(Summary) +
           Operand<Format>::scratch_bytes(rows, keys);
  }

  template <class Score>
  STAPES_INLINE Operand<Format> run(Score score, float* totals) const {
    const int groups = groups_in<Format>(keys);
    float* scores = static_cast<float*>(scratch);
    auto* summaries = reinterpret_cast<Summary*>(scores + rows * kStride);
    const Operand<Format> weights{nullptr, 0, rows, keys, summaries + groups};
    for (int g = 0; g < groups; ++g) {
      score(g * kGroup, min(kGroup, keys - g * kGroup), scores, kStride);
      exponentiate_group(scores, weights, g, summaries[g]);
    }
    join_groups(weights, summaries, totals);
    return weights;
  }

  STAPES_SHARED void exponentiate_group(float* scores, const Operand<Format>& weights, int group,
                                        Summary& summary) const {
    const int count = min(kGroup, keys - group * kGroup), depth = weights.depth(group);
    for (int r = 0; r < rows; ++r) {
      float* row = scores + r * kStride;
      for (int i = count; i < depth; ++i) row[i] = -INFINITY;
      const float peak = row_max(row, depth);
      summary.peaks[r] = peak < -1e30f ? -1e30f : peak;  // every key of the group may be masked
    }
    const F32 factor = splat(scale * kLog2E);
    for (int r = 0; r < rows; ++r) {
      float* row = scores + r * kStride;
      Patch& patch = weights.patch(r, group);
      const F32 peak = splat(summary.peaks[r]);
      F32 total = splat(0);
      const auto weight = [&](int i) {
        const F32 value = rough_power_of_two((load(row + i) - peak) * factor, 127);
        total = total + value;
        return value;
      };
      patch.outlier_count = 0;
      if constexpr (kNarrowSums) {
        for (int i = 0; i < depth; i += kLanes) store(row + i, weight(i));
        quantize_row(row, depth, 127, r % kTileRows, patch);
      } else {
        const I32 sums = write_codes(0, depth / kBlock, r % kTileRows, patch, weight);
        patch.starts[0][r % kTileRows] = find_start(sums);
        patch.scales[0][r % kTileRows] = 1;
      }
      summary.totals[r] = reduce_sum(total);
    }
  }

  STAPES_SHARED void join_groups(const Operand<Format>& weights, const Summary* summaries,
                                 float* totals) const {
    const int groups = groups_in<Format>(keys);
    each_vector(rows, [&](Span s) {
      F32 peak = s.read(summaries->peaks), total = splat(0);
      for (int g = 1; g < groups; ++g) peak = max(peak, s.read(summaries[g].peaks));
      for (int g = 0; g < groups; ++g) {
        float shares[kLanes];
        store(shares, power_of_two((s.read(summaries[g].peaks) - peak) * splat(scale * kLog2E)));
        total = mul_add(load(shares), s.read(summaries[g].totals), total);
        for (int r = s.start; r < s.start + s.lanes; ++r) {
          for (auto& scales : weights.patch(r, g).scales)
            scales[r % kTileRows] *= shares[r - s.start];
        }
      }
      s.write(totals, total);
    });
  }

  int rows, keys;
  float scale;
  void* scratch;
};

}  // namespace
