// Two linear layers in one op, with the results of the two apart. engine/fusion.py records it.
#pragma once

#include "linear.h"

namespace {

// A task computes one group of the hidden layer's columns, and quantises it while it is in the
// cache. With too few such tasks to share out evenly, the hidden layer is written whole instead.
template <class Format>
void feed_forward_in(const Call& call) {
  const View<float> x = call.buffers[1];
  const int width = call.buffers[2].rows, groups = groups_in<Format>(width);
  const bool is_fused = ceil_div(x.rows, kChunkRows) * groups >= 4 * stapes::threads(call.pool);
  const size_t x_bytes = Operand<Format>::scratch_bytes(x.rows, x.width);
  const size_t hidden_bytes = Operand<Format>::scratch_bytes(x.rows, width);
  const size_t float_bytes = is_fused ? 0 : sizeof(float) * x.rows * width;
  char* shared = stapes::shared_scratch(call.pool, x_bytes + hidden_bytes + float_bytes);
  const View<float> between =
      stapes_buffer{shared + x_bytes + hidden_bytes, x.rows, width, STAPES_F32};
  const Layer up{between, call.buffers[2].data, floats_of(call.buffers[3]), nullptr, call.ints[0]};
  const Layer down{call.buffers[0],
                   call.buffers[4].data,
                   floats_of(call.buffers[5]),
                   floats_of(call.buffers[6]),
                   kIdentity,
                   call.real};
  const Input<Format> input(x, shared), hidden(between, shared + x_bytes);

  input.quantize(call);
  if (is_fused) {
    constexpr size_t kStride = Format::kDepth + 16;  // which keeps a column out of one cache set
    const size_t floats = input.sums_floats() + input.chunks.size * kTileRows * kStride;
    stapes::reserve_scratch(call.pool, floats * sizeof(float));
    parallel(call, input.chunks.count * groups, [&](int task, int thread) {
      float* sums = reinterpret_cast<float*>(stapes::scratch(call.pool, thread));
      float* values = sums + input.sums_floats();
      const int group = task % groups, first = group * Format::kDepth;
      Strip strip{};
      for (int n = 0; n < min(Format::kDepth, width - first); n += input.kColumns) {
        strip = input.strip(up, task / groups, first + n);
        input.compute(up, strip, sums, values + n, kStride);
      }
      for (int r = 0; r < strip.rows; r += kTileRows)
        hidden.whole.quantize_from(values + r * kStride, kStride, strip.top + r, group);
    });
  } else {
    input.apply(call, &up, 1);
    hidden.quantize(call);
  }
  hidden.apply(call, &down, 1);
}

// Two layers of one integer type: residual + scale * down(activation(up(x))).
// (out, x, up, its bias?, down, its bias?, residual?), ints (activation), real scale.
inline void feed_forward(const Call& call) {
  with_format(call.buffers[2].type, [&](auto format) {
    if constexpr (format.kInteger) feed_forward_in<decltype(format)>(call);
  });
}

}  // namespace
