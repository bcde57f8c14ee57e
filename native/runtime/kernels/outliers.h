// Keeps the outliers of activations apart from their int8 codes.
//
// Trained networks keep some channels tens of times larger than the rest. One of those would set
// its run's scale and leave its neighbours a few levels each. It is taken out instead, and
// multiplied by its column of the weights as a float. The choice depends only on the row itself, so
// results still do not depend on the batch.
#pragma once

#include "quantize.h"

namespace {

// An outlier is this many times the mean size of the rest of its group. With their root mean
// square, a few outliers would hide each other. A lower ratio takes more time, and a higher one
// adds error.
constexpr float kOutlierRatio = 16;

STAPES_INLINE bool has_outlier(const Extent& extent, int width) {
  return extent.peak * float(width) > kOutlierRatio * (extent.total - extent.peak);
}

// Lists the outliers of a row of a patch, and leaves zeros in their places in x.
STAPES_SHARED void remove_outliers(float* x, int width, Extent& extent, int row, Patch& patch) {
  for (int found = 0; found < kMaxOutliers && has_outlier(extent, width); ++found) {
    float peaks[kLanes];
    store(peaks, extent.peaks);
    int input = 0;
    while (peaks[input] != extent.peak) ++input;
    while (fabsf(x[input]) != extent.peak) input += kLanes;
    patch.outliers[patch.outlier_count++] = {x[input], uint16_t(row), uint16_t(input)};
    x[input] = 0;
    extent = Extent(x, width);
  }
}

// Adds the products of a patch's outliers to its rows of `out`.
template <class Format>
STAPES_SHARED void add_outliers(const Patch& patch, const typename Format::Group& group, float* out,
                                size_t out_stride) {
  F32 scales[kIntVectors];
  STAPES_UNROLL
  for (int v = 0; v < kIntVectors; ++v) scales[v] = Format::scale(group, v);
  for (int i = 0, count = patch.outlier_count; i < count; ++i) {
    const Outlier outlier = patch.outliers[i];
    const typename Format::Reader w(group, outlier.input / kBlock);
    float* sums = out + outlier.row * out_stride;
    STAPES_UNROLL
    for (int v = 0; v < kIntVectors; ++v, sums += kLanes) {
      const I32 step = read_step(w, outlier.input % kBlock / 4, v);
      const F32 weights = byte_of(step, outlier.input % 4, kByteOffset) * scales[v];
      store(sums, mul_add(weights, splat(outlier.value), load(sums)));
    }
  }
}

}  // namespace
