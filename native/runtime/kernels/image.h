// The ops of convolutional subsampling. A row is one frame, laid out as [bands][channels].
#pragma once

#include "functions.h"

namespace {

template <bool OneInput>
STAPES_INLINE void convolve_row(const float* const (&rows)[3], int bands, int padding,
                                View<float> taps, const float* bias, View<float> out) {
  const int channels = taps.width, inputs = OneInput ? 1 : channels;
  const bool has_all_rows = rows[0] && rows[1] && rows[2];
  each_vector(channels, [&](Span s) {
    F32 kernel[9];
    STAPES_UNROLL
    for (int t = 0; t < 9; ++t) kernel[t] = s.read(taps[t]);
    const F32 start = bias ? s.read(bias) : splat(0);
    const auto convolve = [&](int band, auto is_outside) {
      F32 sum = start;
      STAPES_UNROLL
      for (int t = 0; t < 9; ++t) {
        const ptrdiff_t source = 2 * band + t % 3 - padding;
        if (is_outside(t / 3, source)) continue;
        const float* x = rows[t / 3] + source * inputs;
        sum = mul_add(OneInput ? splat(*x) : s.read(x), kernel[t], sum);
      }
      s.write(out.data + band * channels, sum);
    };
    for (int band = 0; band < out.width / channels; ++band) {
      if (has_all_rows && 2 * band >= padding && 2 * band + 2 - padding < bands) {
        convolve(band, [](int, ptrdiff_t) { return false; });
      } else {
        convolve(band, [&](int r, ptrdiff_t i) { return !rows[r] || i < 0 || i >= bands; });
      }
    }
  });
}

// A depthwise 3 x 3 convolution of stride 2.
// (out, x, taps, bias?, bounds), ints (input channels, padding, activation)
inline void convolve_halving(const Call& call) {
  const View<float> out = call.buffers[0], x = call.buffers[1], taps = call.buffers[2],
                    bias = call.buffers[3];
  const View<int32_t> bounds = call.buffers[4];
  const int inputs = call.ints[0], bands = x.width / inputs, padding = call.ints[1];
  parallel(call, out.rows, [&](int r, int) {
    const float* rows[3];
    for (int t = 0; t < 3; ++t) {
      const int source = 2 * r + t;
      rows[t] = source >= bounds.data[0] && source < bounds.data[1] ? x[source] : nullptr;
    }
    View<float> target = out;
    target.data = out[r];
    inputs == 1 ? convolve_row<true>(rows, bands, padding, taps, bias.data, target)
                : convolve_row<false>(rows, bands, padding, taps, bias.data, target);
    activate_row(call.ints[2], out[r], out.width);
  });
}

// (out, x), ints (columns)
inline void transpose(const Call& call) {
  const View<float> out = call.buffers[0], x = call.buffers[1];
  const int columns = call.ints[0], lines = x.width / columns;
  parallel_rows(call, x.rows, x.width, [&](int r) {
    for (int line = 0; line < lines; ++line) {
      for (int i = 0; i < columns; ++i) out[r][i * lines + line] = x[r][line * columns + i];
    }
  });
}

}  // namespace
