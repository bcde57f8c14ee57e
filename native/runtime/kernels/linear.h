// The linear layer: a matrix product with packed weights, fused with its bias, activation and
// residual.
#pragma once

#include "dispatch.h"
#include "functions.h"
#include "matmul.h"

namespace {

// A task's sums must stay in the L1 cache, beside a group of weights, and its rows in the L2 cache.
constexpr int kChunkRows = round_up(192, kTileRows), kFloatChunkRows = 72;

struct Layer {
  View<float> out;
  void* matrix;
  const float *bias, *residual = nullptr;
  int activation = kIdentity;
  float scale = 1;
  bool is_gate = false;  // so that the residual is a factor
};

// The part of a layer's output that one task computes.
struct Strip {
  int top, rows, left, columns;
};

// Applies the bias, activation, scale and residual to the sums of a strip, and writes it to `out`.
STAPES_SHARED void finish_strip(const Layer& layer, Strip strip, View<float> sums, float* out,
                                size_t out_stride) {
  with_activation(layer.activation, [&](auto activate) {
    const F32 scale = splat(layer.scale);
    const float* bias = layer.bias ? layer.bias + strip.left : nullptr;
    const size_t stride = layer.out.width, bytes = sums.width * sizeof(float);
    const float* residual =
        layer.residual ? layer.residual + strip.top * stride + strip.left : nullptr;
    const bool is_gate = layer.is_gate;
    for (int r = 0; r < strip.rows; ++r, out += out_stride) {
      // The next strip, whose rows are too far apart for the hardware's prefetcher.
      prefetch_bytes(out, bytes, bytes);
      if (residual) prefetch_bytes(residual + r * stride, bytes, bytes);
      each_vector(strip.columns, [&](Span s) {
        const F32 y = activate(load(sums[r] + s.start) + (bias ? s.read(bias) : splat(0)));
        const F32 other = residual ? s.read(residual + r * stride) : splat(0);
        s.write(out, is_gate ? y * scale * other : mul_add(y, scale, other));
      });
    }
  });
}

// The rows that some layers read, cut into chunks. Their patches are at `scratch`.
template <class Format>
struct Input {
  static constexpr int kColumns = round_up(32, Format::kPanel);  // of a strip
  static constexpr int kRows = Format::kInteger ? kTileRows : kFloatRows;

  Input(View<float> x, char* scratch)
      : whole{x.data, size_t(x.width), x.rows, x.width, scratch},
        chunks(ceil_div(x.rows, kRows), (Format::kInteger ? kChunkRows : kFloatChunkRows) / kRows) {
  }

  size_t sums_floats() const { return size_t(chunks.size) * kRows * kColumns; }

  void quantize(const Call& call) const {
    if constexpr (Format::kInteger) {
      const int groups = groups_in<Format>(whole.width);
      // A few rows are quantised sooner than another core could fetch them.
      const int floats =
          whole.rows > whole.kFewRows ? min(whole.rows, kTileRows) * Format::kDepth : 1;
      parallel_rows(call, ceil_div(whole.rows, kTileRows) * groups, floats,
                    [&](int index) { whole.quantize(index / groups * kTileRows, index % groups); });
    }
  }

  Strip strip(const Layer& layer, int chunk, int left) const {
    const int top = chunks.first(chunk) * kRows;
    return {top, min(chunks.rows(chunk) * kRows, whole.rows - top), left,
            min(kColumns, layer.out.width - left)};
  }

  void compute(const Layer& layer, Strip strip, float* sums, float* out, size_t out_stride) const {
    Operand<Format> part = whole;
    part.rows = strip.rows;
    if constexpr (Format::kInteger) {
      part.scratch = &whole.patch(strip.top, 0);
    } else {
      part.x += strip.top * whole.x_stride;
    }
    part.multiply(layer.matrix, strip.left, strip.columns, sums, kColumns);
    finish_strip(layer, strip, stapes_buffer{sums, strip.rows, kColumns, STAPES_F32}, out,
                 out_stride);
  }

  // Computes `count` layers, once the rows have been quantised.
  void apply(const Call& call, const Layer* layers, int count) const {
    int strips = 0;
    for (int i = 0; i < count; ++i) strips += ceil_div(layers[i].out.width, kColumns);
    stapes::reserve_scratch(call.pool, sums_floats() * sizeof(float));
    parallel(call, chunks.count * strips, [&](int task, int thread) {
      const Layer* layer = layers;
      int left = task % strips * kColumns;
      for (; left >= layer->out.width; ++layer) left -= round_up(layer->out.width, kColumns);
      const Strip own = strip(*layer, task / strips, left);
      compute(*layer, own, reinterpret_cast<float*>(stapes::scratch(call.pool, thread)),
              layer->out[own.top] + left, layer->out.width);
    });
  }

  Operand<Format> whole;
  Chunks chunks;  // counted in tiles
};

inline void apply_layers(const Call& call, int type, View<float> x, const Layer* layers,
                         int count) {
  with_format(type, [&](auto format) {
    using Format = decltype(format);
    const size_t bytes = Operand<Format>::scratch_bytes(x.rows, x.width);
    const Input<Format> input(x, stapes::shared_scratch(call.pool, bytes));
    input.quantize(call);
    input.apply(call, layers, count);
  });
}

inline float* floats_of(const stapes_buffer& buffer) { return static_cast<float*>(buffer.data); }

// (out, x, matrix, bias?, residual?), ints (activation, whether `residual` is a factor instead),
// real scale. A row of x may be several inputs side by side.
inline void linear(const Call& call) {
  const stapes_buffer& matrix = call.buffers[2];
  const int parts = call.buffers[1].width / matrix.width;
  const auto split = [&](stapes_buffer buffer) {
    return stapes_buffer{buffer.data, buffer.rows * parts, buffer.width / parts, buffer.type};
  };
  const Layer layer{split(call.buffers[0]),     matrix.data,  floats_of(call.buffers[3]),
                    floats_of(call.buffers[4]), call.ints[0], call.real,
                    call.ints[1] != 0};
  apply_layers(call, matrix.type, split(call.buffers[1]), &layer, 1);
}

// Two or three plain layers of one type on the same x, which is quantised once.
// (outs..., x, then a matrix and a bias? for each), ints (layers)
inline void linears(const Call& call) {
  const int count = call.ints[0];
  const stapes_buffer* weights = call.buffers + count + 1;
  const auto layer = [&](int i) {
    return Layer{call.buffers[i], weights[2 * i].data, floats_of(weights[2 * i + 1])};
  };
  const Layer layers[] = {layer(0), layer(1), layer(count - 1)};
  apply_layers(call, weights->type, call.buffers[count], layers, count);
}

}  // namespace
