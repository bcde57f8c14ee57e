// The products of patches on Intel's AMX, where one instruction multiplies 16 rows by 16 outputs
// over 64 inputs. Registers 0 to 3 hold the sums, 4 and 5 the activations, and 6 and 7 the weights.
//
// Only the vector unit can scale the sums. It does so for one patch while AMX multiplies the next.
// The results are those of patch_product.h, bit for bit.
#pragma once

#include "patch_product.h"

namespace {

struct alignas(64) TileShapes {
  uint8_t palette = 1, unused[15] = {};
  uint16_t bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};

// GCC's intrinsics for tiles do not tell it what memory they read and write.
STAPES_INLINE void memory_fence() { __asm__ volatile("" ::: "memory"); }

class Multiplier {
 public:
  static constexpr int kAdvance = kTileDepth;  // inputs for each advance of the prefetcher

  // Other libraries may use the registers between our calls, with shapes of their own.
  Multiplier() {
    static constexpr TileShapes kShapes;
    _tile_loadconfig(&kShapes);
  }
  ~Multiplier() {
    _tile_release();
    if (!last_.x) return;
    Rescaler rescaler(Q8{}, *last_.w, last_.to);
    rescale(0, last_.rows, rescaler);
    add_last_outliers();
  }

  // x and w must stay as they are until the end of the next call.
  void operator()(const Patch& x, int rows, int blocks, const Q8::Group& w, const Target& to,
                  Prefetcher& shared) {
    Prefetcher ahead = shared;
    Rescaler rescaler(Q8{}, last_.x ? *last_.w : w, last_.to);
    const bool is_tall = rows > 16;
    const int steps = blocks / 2, share = ceil_div(last_.rows, steps);
    clear();
    for (int step = 0; step < steps; ++step) {
      ahead.advance();
      add(w.codes[2 * step], x.codes[step], is_tall);
      rescale(step * share, min((step + 1) * share, last_.rows), rescaler);
    }
    add_last_outliers();
    memory_fence();
    _tile_stored(0, &sums_[0][0], sizeof *sums_);
    _tile_stored(1, &sums_[0][1], sizeof *sums_);
    if (is_tall) {
      _tile_stored(2, &sums_[16][0], sizeof *sums_);
      _tile_stored(3, &sums_[16][1], sizeof *sums_);
    }
    memory_fence();
    last_ = {&x, &w, to, rows};
    shared = ahead;
  }

  static STAPES_INLINE void clear() {
    memory_fence();
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
  }

  // The activations pass once, and must not push the weights out of the L1 cache.
  static STAPES_INLINE void add(const uint32_t (*w)[kIntPanel], const int8_t* x, bool is_tall) {
    _tile_stream_loadd(4, x, kTileDepth);
    _tile_loadd(6, *w, sizeof *w);
    _tile_dpbsud(0, 4, 6);
    _tile_loadd(7, *w + kLanes, sizeof *w);
    _tile_dpbsud(1, 4, 7);
    if (!is_tall) return;
    _tile_stream_loadd(5, x + 16 * kTileDepth, kTileDepth);
    _tile_dpbsud(2, 5, 6);
    _tile_dpbsud(3, 5, 7);
  }

 private:
  STAPES_INLINE void rescale(int first, int end, Rescaler& rescaler) const {
    const Patch* x = last_.x;
    for (int r = first; r < end; ++r) {
      const I32 start = splat_int(x->starts[0][r]);
      rescaler.add_row(x->scales[0][r], [&](int v) { return sums_[r][v] + start; });
    }
  }

  void add_last_outliers() const {
    if (last_.x && last_.x->outlier_count)
      add_outliers<Q8>(*last_.x, *last_.w, last_.to.out, last_.to.stride);
  }

  I32 sums_[kTileRows][kIntVectors];
  struct {
    const Patch* x;
    const Q8::Group* w;
    Target to;
    int rows;
  } last_{};
};

}  // namespace
