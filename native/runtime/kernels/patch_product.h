// The product of a patch of activations with a group of weights, on a register tile.
#pragma once

#include "outliers.h"

namespace {

// Where a product goes: rows of one panel's width.
struct Target {
  float* out;
  size_t stride;
  bool is_first;  // of the groups of a row, so that `out` holds nothing yet
};

// Scales integer sums and adds them to a target, a row at a time.
struct Rescaler {
  template <class Format>
  STAPES_INLINE Rescaler(Format, const typename Format::Group& w, const Target& to)
      : before(to.is_first ? kZeros : to.out),
        after(to.out),
        before_stride(to.is_first ? 0 : to.stride),
        after_stride(to.stride) {
    STAPES_UNROLL
    for (int v = 0; v < kIntVectors; ++v) scales[v] = Format::scale(w, v);
  }

  template <class Sum>
  STAPES_INLINE void add_row(float scale, Sum sum) {
    STAPES_UNROLL
    for (int v = 0; v < kIntVectors; ++v) {
      const F32 products = to_float(sum(v)) * scales[v];
      store(after + v * kLanes, mul_add(products, splat(scale), load(before + v * kLanes)));
    }
    before += before_stride;
    after += after_stride;
  }

  alignas(64) static constexpr float kZeros[kIntPanel] = {};
  const float* before;
  float* after;
  size_t before_stride, after_stride;
  F32 scales[kIntVectors];
};

// The patch has from `Fewest` to `Rows` rows. The sums of any that it lacks are thrown away.
template <class Format, int Fewest, int Rows>
STAPES_INLINE void multiply_patch(const Patch& x, int rows, int blocks,
                                  const typename Format::Group& w, Target to, Prefetcher& ahead) {
  const size_t runs = kNarrowSums ? blocks : 1;
  for (size_t run = 0; run < runs; ++run, to.is_first = false) {
    Tile<Rows> tile(x.starts[run]);
    const size_t end = kNarrowSums ? run + 1 : blocks;
    STAPES_LOOP
    for (size_t b = run; b < end; ++b) {
      ahead.advance();
      tile.add(typename Format::Reader(w, b), x.block(b));
    }
    Rescaler rescaler(Format{}, w, to);
    STAPES_UNROLL
    for (int r = 0; r < Rows; ++r) {
      if (r < Fewest || r < rows)
        rescaler.add_row(x.scales[run][r], [&](int v) { return tile.sum(r, v); });
    }
  }
  if (x.outlier_count) add_outliers<Format>(x, w, to.out, to.stride);
}

#if !defined(STAPES_AMX)  // which has its own, in amx.h

// Multiplies patches of any number of rows by weights that have been expanded.
struct Multiplier {
  static constexpr int kAdvance = kBlock;  // inputs for each advance of the prefetcher

  template <int Rows = kTileRows>
  STAPES_SHARED void operator()(const Patch& x, int rows, int blocks, const Q8::Group& w,
                                const Target& to, Prefetcher& shared) const {
    constexpr int kFewer = Rows - (kTileRows > 6 ? 2 : 1);  // every size would be too much code
    if constexpr (kFewer > 0) {
      if (rows <= kFewer) return operator()<kFewer>(x, rows, blocks, w, to, shared);
    }
    Prefetcher ahead = shared;
    multiply_patch<Q8, kFewer + 1, Rows>(x, rows, blocks, w, to, ahead);
    shared = ahead;
  }
};

#endif

}  // namespace
