// Ops that make each row of their result from a row or a few of their input. Bound by memory.
#pragma once

#include "common.h"

namespace {

// (out, x, gain, bias), real epsilon.
inline void layer_norm(const Call& call) {
  const View<float> out = call.buffers[0], x = call.buffers[1], gain = call.buffers[2],
                    bias = call.buffers[3];
  parallel_rows(call, x.rows, x.width, [&](int r) {
    const float* row = x[r];
    prefetch_bytes(row, 2 * x.width * sizeof(float), x.width * sizeof(float));
    F32 sum = splat(0), squares = splat(0);
    each_vector(x.width, [&](Span s) { sum = sum + s.read(row); });
    const float mean = reduce_sum(sum) / float(x.width);
    each_vector(x.width, [&](Span s) {
      const F32 centred = s.read(row, mean) - splat(mean);
      squares = mul_add(centred, centred, squares);
    });
    const F32 factor = splat(1 / sqrtf(reduce_sum(squares) / float(x.width) + call.real));
    each_vector(x.width, [&, target = out[r]](Span s) {
      s.write(target,
              mul_add((s.read(row) - splat(mean)) * factor, s.read(gain.data), s.read(bias.data)));
    });
  });
}

// (out, x), ints (stride, padding)
inline void unfold(const Call& call) {
  const View<float> out = call.buffers[0], x = call.buffers[1];
  const size_t bytes = x.width * sizeof(float);
  parallel_rows(call, out.rows, out.width, [&](int r) {
    for (int tap = 0; tap < out.width / x.width; ++tap) {
      const int source = r * call.ints[0] + tap - call.ints[1];
      if (source >= 0 && source < x.rows) {
        memcpy(out[r] + tap * x.width, x[source], bytes);
      } else {
        memset(out[r] + tap * x.width, 0, bytes);
      }
    }
  });
}

}  // namespace
