// Manifold-constrained hyper-connections (mHC, Xie et al., 2025). A row holds n residual streams.
// Each block reads a weighted sum of them (H_pre), and adds its output to each (H_post) after they
// are mixed by a matrix (H_res) that Sinkhorn's iteration normalises. SIMD lanes hold rows here.
#pragma once

#include "functions.h"

namespace {

constexpr int kMaxResidualStreams = 8, kSinkhornRounds = 20;

// Normalises the rows of exp(m), then its columns, kSinkhornRounds times. The first round takes the
// peak of each row and then of each column out of the exponent, so that no sum underflows.
template <int Fixed>
void sinkhorn(F32* m, int given) {
  const int n = Fixed ? Fixed : given;
  const auto exp = [](F32 x) { return power_of_two<-100>(x * splat(kLog2E)); };
  const auto subtract_peak = [&](F32* line, int stride) {
    F32 peak = line[0];
    for (int k = 1; k < n; ++k) peak = max(peak, line[k * stride]);
    for (int k = 0; k < n; ++k) line[k * stride] = line[k * stride] - peak;
  };
  F32 totals[kMaxResidualStreams];
  for (int i = 0; i < n; ++i) {
    subtract_peak(m + i * n, 1);
    totals[i] = splat(0);
    for (int j = 0; j < n; ++j) totals[i] = totals[i] + exp(m[i * n + j]);
  }
  for (int j = 0; j < n; ++j) subtract_peak(m + j, n);
  for (int k = 0; k < n * n; ++k) m[k] = exp(m[k]) / totals[k / n];
  for (int half = 1; half < 2 * kSinkhornRounds; ++half) {
    const int along = half % 2 ? n : 1, across = half % 2 ? 1 : n;
    for (int line = 0; line < n; ++line) {
      F32 *first = m + line * across, sum = *first;
      for (int k = 1; k < n; ++k) sum = sum + first[k * along];
      const F32 factor = splat(1) / sum;
      for (int k = 0; k < n; ++k) first[k * along] = first[k * along] * factor;
    }
  }
}

// One vector of the sum of a row's `parts`, each times its weight.
STAPES_INLINE F32 weighted_parts(Span s, const float* row, int size, const float* weights,
                                 int parts) {
  F32 sum = splat(0);
  for (int j = 0; j < parts; ++j) sum = mul_add(splat(weights[j]), s.read(row + j * size), sum);
  return sum;
}

// (input, mix, streams, logits, affine). A row of `mix` is H_pre, H_post and H_res.
inline void hyper_read(const Call& call) {
  const View<float> input = call.buffers[0], mix = call.buffers[1], x = call.buffers[2],
                    logits = call.buffers[3], affine = call.buffers[4];
  const int n = x.width / input.width;
  parallel(call, ceil_div(x.rows, kLanes), [&](int task, int) {
    const int top = task * kLanes, rows = min(kLanes, x.rows - top);
    float columns[kMaxResidualStreams * (kMaxResidualStreams + 2)][kLanes];
    memset(columns, 0, mix.width * sizeof *columns);
    for (int r = 0; r < rows; ++r) {
      const float factor = inverse_rms(x[top + r], x.width);
      for (int k = 0; k < mix.width; ++k)
        columns[k][r] = logits[top + r][k] * factor * affine[0][k] + affine[1][k];
    }
    F32 m[kMaxResidualStreams * kMaxResidualStreams];
    for (int k = 0; k < n * n; ++k) m[k] = load(columns[2 * n + k]);
    n == 4 ? sinkhorn<4>(m, n) : sinkhorn<0>(m, n);
    for (int k = 0; k < n * n; ++k) store(columns[2 * n + k], m[k]);
    for (int k = 0; k < 2 * n; ++k)
      store(columns[k], sigmoid(load(columns[k])) * splat(k < n ? 1 : 2));
    for (int r = top; r < top + rows; ++r) {
      for (int k = 0; k < mix.width; ++k) mix[r][k] = columns[k][r - top];
      each_vector(input.width, [&](Span s) {
        s.write(input[r], weighted_parts(s, x[r], input.width, mix[r], n));
      });
    }
  });
}

// (out, streams, mix, the block's input, the block's output)
inline void hyper_write(const Call& call) {
  const View<float> out = call.buffers[0], x = call.buffers[1], mix = call.buffers[2],
                    before = call.buffers[3], after = call.buffers[4];
  const int size = before.width, n = x.width / size;
  parallel_rows(call, x.rows, x.width / 2 + 1, [&](int r) {
    for (int i = 0; i < n; ++i) {
      each_vector(size, [&](Span s) {
        const F32 kept = weighted_parts(s, x[r], size, mix[r] + (2 + i) * n, n);
        const F32 change = s.read(after[r]) - s.read(before[r]);
        s.write(out[r] + i * size, mul_add(splat(mix[r][n + i]), change, kept));
      });
    }
  });
}

// (out, x, weights)
inline void mix_parts(const Call& call) {
  const View<float> out = call.buffers[0], x = call.buffers[1], weights = call.buffers[2];
  const int size = x.width / weights.width;
  parallel_rows(call, x.rows, x.width, [&](int r) {
    for (int i = 0; i < weights.rows; ++i) {
      each_vector(size, [&](Span s) {
        s.write(out[r] + i * size, weighted_parts(s, x[r], size, weights[i], weights.width));
      });
    }
  });
}

}  // namespace
