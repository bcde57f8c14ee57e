// Causal attention for a decoder, where each row has a past of its own.
//
// The caches are pools of cells. paths[r, t] is the cell that holds position t of row r's
// sequence, so beams share their ancestors' cells and nothing is copied when they fork.
// Histories are short and few rows share one: this stays in float32.
#pragma once

#include "functions.h"

namespace {

// (out, q, k, v, keys, values, paths, positions), ints (heads, cache heads), real scale.
inline void attend_history(const Call& call) {
  const View<float> out = call.buffers[0], q = call.buffers[1], k = call.buffers[2],
                    v = call.buffers[3];
  const View<float> keys = call.buffers[4], values = call.buffers[5];
  const View<int32_t> paths = call.buffers[6], positions = call.buffers[7];
  const int heads = call.ints[0], sharing = heads / call.ints[1];
  const int key_size = q.width / heads, value_size = out.width / heads;

  for (int r = 0; r < q.rows; ++r) {
    const int position = *positions[r];
    check_index(position, paths.width);
    for (int t = 0; t <= position; ++t) check_index(paths[r][t], keys.rows);
    memcpy(keys[paths[r][position]], k[r], k.width * sizeof(float));
    memcpy(values[paths[r][position]], v[r], v.width * sizeof(float));
  }

  stapes::reserve_scratch(call.pool, paths.width * sizeof(float));
  parallel(call, heads * q.rows, [&](int task, int thread) {
    const int head = task / q.rows, r = task % q.rows, length = *positions[r] + 1;
    const int key_start = head / sharing * key_size, value_start = head / sharing * value_size;
    const int32_t* path = paths[r];
    float* weights = reinterpret_cast<float*>(stapes::scratch(call.pool, thread));
    for (int t = 0; t < length; ++t) {
      prefetch_bytes(keys[path[t]] + key_start, 0, key_size * sizeof(float));
    }
    for (int t = 0; t < length; ++t) {
      prefetch_bytes(values[path[t]] + value_start, 0, value_size * sizeof(float));
      weights[t] = inner_product(q[r] + head * key_size, keys[path[t]] + key_start, key_size);
    }
    const F32 factor = splat(1 / exponentiate(weights, length, call.real));
    each_vector(value_size, [&](Span s) {
      F32 sum = splat(0);
      for (int t = 0; t < length; ++t)
        sum = mul_add(splat(weights[t]), s.read(values[path[t]] + value_start), sum);
      s.write(out[r] + head * value_size, sum * factor);
    });
  });
}

}  // namespace
