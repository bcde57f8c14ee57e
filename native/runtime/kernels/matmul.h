// The matmul microkernels: out[r, n] = sum over i of x[r, i] * w[n, i], for one panel of w.
//
// Few rows: bound by reading w, which is read once, in order. Many rows: bound by the multiply
// instruction. Each output is summed by one thread in the order of its inputs, so results depend
// neither on the thread count nor on the other rows.
#pragma once

#include "codebook.h"
#include "patch_product.h"

#if defined(STAPES_AMX)
#include "amx.h"
#endif

namespace {

constexpr int kPrefetchBytes =
    8192;  // Nemotron's streams are 6% slower with half, and no faster with twice

// Some rows of x. multiply(matrix, first, outputs, out, stride) fills `outputs` columns of `out`,
// rounded up to whole panels, starting at the matrix's row `first`.
template <class Format, bool = Format::kInteger>
struct Operand;

template <class Format>
struct Operand<Format, true> {
  static constexpr int kFewRows = 5;  // as many as a beam search has

  static size_t scratch_bytes(int rows, int width) {
    return sizeof(Patch) * ceil_div(rows, kTileRows) * groups_in<Format>(width);
  }

  // The patch that starts at a row, for one group of inputs.
  Patch& patch(int top, int group) const {
    return static_cast<Patch*>(scratch)[top / kTileRows * groups_in<Format>(width) + group];
  }

  // The inputs of a group, with their padding.
  int depth(int group) const {
    if constexpr (kExpands<Format>) return Format::kDepth;
    return min(kGroup, round_up(width - group * kGroup, kTileDepth));
  }

  // Every patch must be filled before the first product.
  void prepare() const {
    for (int top = 0; top < rows; top += kTileRows) {
      for (int group = 0; group < groups_in<Format>(width); ++group) quantize(top, group);
    }
  }

  void quantize(int top, int group) const {
    quantize_from(x + top * x_stride + group * Format::kDepth, x_stride, top, group);
  }

  // The same, where `values` is the patch's first input.
  STAPES_SHARED void quantize_from(const float* values, size_t stride, int top, int group) const {
    const int inputs = min(Format::kDepth, width - group * Format::kDepth), padded = depth(group);
    Patch& target = patch(top, group);
    target.outlier_count = 0;
    alignas(64) float copy[Format::kDepth];
    for (int r = 0; r < min(kTileRows, rows - top); ++r, values += stride) {
      const float* row = values;
      if (top + r + 4 < rows)
        prefetch_bytes(row, 4 * stride * sizeof(float), inputs * sizeof(float));
      if (inputs < padded) {
        memset(copy + inputs, 0, (padded - inputs) * sizeof(float));
        row = static_cast<float*>(memcpy(copy, row, inputs * sizeof(float)));
      }
      if constexpr (kRotated<Format>) {  // which spreads the outliers out
        rotate(row, copy);
        row = copy;
      }
      Extent extent(row, padded);
      if (!kRotated<Format> && has_outlier(extent, padded)) {
        row = static_cast<float*>(memmove(copy, row, padded * sizeof(float)));
        remove_outliers(copy, padded, extent, r, target);
      }
      const float peak = extent.peak + 0 * extent.total;  // a maximum can lose a NaN, a sum cannot
      quantize_row(row, padded, peak, r, target);
    }
  }

  void multiply(void* matrix, int first, int outputs, float* out, size_t out_stride) const {
    if constexpr (kTileRows >= kFewRows) {
      if (rows <= kFewRows) {
        for (int n = 0; n < outputs; n += kIntPanel)
          multiply_few(panel_at<Format>(matrix, first + n, width), out + n, out_stride);
        return;
      }
    }
    multiply_many(matrix, first, outputs, out, out_stride);
  }

  void multiply_few(const typename Format::Group* panel, float* out, size_t out_stride) const {
    if (rows == 1) return multiply_tile<1, 1>(panel, out, out_stride);
    if (rows == 2) return multiply_tile<2, 2>(panel, out, out_stride);
    multiply_tile<3, kFewRows>(panel, out, out_stride);
  }

  // The rows are one tile, so weights are expanded in its registers.
  template <int Fewest, int Rows>
  STAPES_SHARED void multiply_tile(const typename Format::Group* panel, float* out,
                                   size_t out_stride) const {
    const Patch* patches = &patch(0, 0);
    for (int g = 0; g < groups_in<Format>(width); ++g) {
      Prefetcher ahead(panel + g, kPrefetchBytes, sizeof *panel, Format::kDepth / kBlock);
      multiply_patch<Format, Fewest, Rows>(patches[g], rows, depth(g) / kBlock, panel[g],
                                           {out, out_stride, g == 0}, ahead);
    }
  }

  // A group of weights is expanded once, and stays in the L1 cache while all the rows pass it.
  STAPES_SHARED void multiply_many(void* matrix, int first, int outputs, float* out,
                                   size_t out_stride) const {
    alignas(64) Q8::Group expanded[2];  // in turns, since a Multiplier may still need the last
    Multiplier multiplier;
    const int groups = groups_in<Format>(width), tiles = ceil_div(rows, kTileRows);
    for (int n = 0, turn = 0; n < outputs; n += kIntPanel) {
      const auto* panel = panel_at<Format>(matrix, first + n, width);
      for (int g = 0; g < groups; ++g, turn = 1 - turn) {
        const int inputs = depth(g), expansions = kExpands<Format> ? inputs / kBlock : 0;
        const int bytes = kExpands<Format> ? sizeof *panel : (inputs + 4) * kIntPanel;
        Prefetcher ahead(panel + g, max(bytes, kPrefetchBytes), bytes,
                         tiles * (inputs / Multiplier::kAdvance) + expansions);
        const Q8::Group* w = &expanded[turn];
        if constexpr (kExpands<Format>) {
          expand<Format>(panel[g], expanded[turn], ahead);
        } else {
          w = panel + g;
        }
        const Patch* own = &patch(0, g);
        for (int top = 0; top < rows; top += kTileRows, own += groups) {
          multiplier(*own, min(kTileRows, rows - top), inputs / kBlock, *w,
                     {out + top * out_stride + n, out_stride, g == 0}, ahead);
        }
      }
    }
  }

  const float* x;
  size_t x_stride;
  int rows, width;
  void* scratch;
};

// The sums of the float kernel stay in registers for the whole of a row.
template <class Format>
struct Operand<Format, false> {
  static size_t scratch_bytes(int, int) { return 0; }
  void prepare() const {}

  void multiply(void* matrix, int first, int outputs, float* out, size_t out_stride) const {
    for (int n = 0; n < outputs; n += Format::kPanel)
      multiply_from<kFloatRows>(0, panel_at<Format>(matrix, first + n, width), out + n, out_stride);
  }

  template <int Rows>
  void multiply_from(int row, const typename Format::Group* panel, float* out,
                     size_t out_stride) const {
    for (; row + Rows <= rows; row += Rows) {
      const float* in = x + row * x_stride;
      row ? tile<Rows, false>(in, panel, out + row * out_stride, out_stride)
          : tile<Rows, true>(in, panel, out, out_stride);
    }
    if constexpr (Rows > 1) multiply_from<Rows - 1>(row, panel, out, out_stride);
  }

  template <int Rows, bool Cold>
  void tile(const float* in, const typename Format::Group* panel, float* out,
            size_t out_stride) const {
    constexpr int kSums = Rows * kFloatVectors;
    F32 sums[kSums], w[kFloatVectors];
    STAPES_UNROLL
    for (int t = 0; t < kSums; ++t) sums[t] = splat(0);
    for (int i = 0; i < width; ++i) {
      if constexpr (Cold) prefetch_bytes(panel + i, kPrefetchBytes, sizeof *panel);
      STAPES_UNROLL
      for (int v = 0; v < kFloatVectors; ++v) w[v] = load(panel[i].values + v * kLanes);
      STAPES_UNROLL
      for (int t = 0; t < kSums; ++t) {
        sums[t] =
            mul_add(splat(in[t / kFloatVectors * x_stride + i]), w[t % kFloatVectors], sums[t]);
      }
    }
    STAPES_UNROLL
    for (int t = 0; t < kSums; ++t) {
      store(out + t / kFloatVectors * out_stride + t % kFloatVectors * kLanes, sums[t]);
    }
  }

  const float* x;
  size_t x_stride;
  int rows, width;
  void* scratch;
};

}  // namespace
