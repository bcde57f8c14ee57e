// Rounds activations to int8, with one scale for each block of 32, so an outlier coarsens only its
// own block.
#pragma once

#include "formats.h"

namespace {

constexpr int kBlockVectors = kBlock / kLanes;

// A block of one row, with all that its products need beside it.
struct Quantized {
  int8_t codes[kBlock];
  int32_t starts[2];  // see dot_start; one for each of the weights' scales
  float scale;
  float sum;  // of the unrounded values, for formats with an offset
};

// The least scale that keeps a block within the limits that x86.h sets for 8-bit weights.
// Rounding adds up to 2 to a half's length and 1 to a pair's sum, hence 125.9 for 128.
template <class Vector>
STAPES_INLINE float narrow_scale(const Vector* x) {
  Vector squares = splat(0), peak = splat(0);
  STAPES_UNROLL
  for (int v = 0; v < kBlockVectors; ++v) {
    squares = mul_add(x[v], x[v], squares);
    peak = larger(peak, magnitude(x[v] + swap_neighbours(x[v])));
  }
  const Vector lengths = sum_quads(squares + swap_neighbours(squares));
  return sqrtf(reduce_max(larger(lengths, peak * peak))) * (1 / 125.9f);
}

template <class Vector>
STAPES_INLINE float byte_scale(const Vector* x) {
  Vector peak = magnitude(x[0]);
  STAPES_UNROLL
  for (int v = 1; v < kBlockVectors; ++v) peak = larger(peak, magnitude(x[v]));
  return reduce_max(peak) * (1.0f / 127);
}

template <class Format, class Vector>
STAPES_INLINE float block_scale(const Vector* x) {
  constexpr float kLeast = 1e-19f;  // values below it have squares that underflow
  if constexpr (kNarrowSums && Format::kFullBytes) {
    return narrow_scale(x) + kLeast;
  } else {
    return byte_scale(x) + kLeast;
  }
}

// Writes block b of the row to out[b * stride]. A last, short block is padded with zeros.
//
// Finding a scale and using it are long chains of dependent instructions. As separate loops over a
// few blocks, they overlap.
template <class Format>
void quantize_row(const float* x, int width, Quantized* out, size_t stride) {
  constexpr int kBatch = 16;
  const auto quantize_blocks = [stride](const float* values, int blocks, Quantized* first) {
    float scales[kBatch] = {}, factors[kBatch];
    F32 block[kBlockVectors];
    const auto fetch = [&](int b) {
      STAPES_UNROLL
      for (int v = 0; v < kBlockVectors; ++v) block[v] = load(values + b * kBlock + v * kLanes);
    };
    for (int b = 0; b < blocks; ++b) {
      fetch(b);
      scales[b] = block_scale<Format>(block);
    }
    for (int b = 0; b < blocks; b += kLanes) store(factors + b, splat(1) / load(scales + b));
    for (int b = 0; b < blocks; ++b) {
      fetch(b);
      Quantized& q = first[b * stride];
      I32 codes[kBlockVectors];
      F32 sum = splat(0);
      STAPES_UNROLL
      for (int v = 0; v < kBlockVectors; ++v) {
        codes[v] = to_nearest(block[v] * splat(factors[b]));
        sum = sum + block[v];
      }
      store_block(q.codes, codes);
      constexpr int kRun = kBlock / Format::kScales;
      for (int k = 0; k < Format::kScales; ++k)
        q.starts[k] = dot_start<kRun>(q.codes + k * kRun, Format::kZero);
      q.scale = scales[b];
      if constexpr (Format::kOffset) q.sum = reduce_sum(sum);
    }
  };
  const int whole = width / kBlock;
  for (int b = 0; b < whole; b += kBatch) {
    quantize_blocks(x + b * kBlock, smaller(kBatch, whole - b), out + b * stride);
  }
  if (width % kBlock) {
    float padded[kBlock] = {};
    memcpy(padded, x + whole * kBlock, width % kBlock * sizeof(float));
    quantize_blocks(padded, 1, out + whole * stride);
  }
}

}  // namespace
