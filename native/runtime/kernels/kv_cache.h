// Ops that append to a decoder's KV cache and read it, where each row is a token of its own
// sequence.
//
// A cache is a pool of cells, as in llama.cpp. paths[r, t] is the cell that holds position t of row
// r's sequence, so beams share their ancestors' cells and nothing is copied when they fork.
// Sequences are short and few rows share one, so the cache stays in float32.
#pragma once

#include "functions.h"

namespace {

// (out, q, k, v, keys, values, paths, positions), ints (heads, KV heads), real scale.
inline void attend_cached(const Call& call) {
  const View<float> out = call.buffers[0], q = call.buffers[1], k = call.buffers[2],
                    v = call.buffers[3];
  const View<float> keys = call.buffers[4], values = call.buffers[5];
  const View<int32_t> paths = call.buffers[6], positions = call.buffers[7];
  const int heads = call.ints[0], group_size = heads / call.ints[1];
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
    const int kv_head = head / group_size;
    const int key_start = kv_head * key_size, value_start = kv_head * value_size;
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
    const auto mix = [&](Span s, auto& sums) {  // several vectors at once hide the latency
      for (F32& sum : sums) sum = splat(0);
      constexpr int kVectors = sizeof sums / sizeof *sums;
      for (int t = 0; t < length; ++t) {
        STAPES_UNROLL
        for (int i = 0; i < kVectors; ++i) {
          const F32 value = s.read(values[path[t]] + value_start + i * kLanes);
          sums[i] = mul_add(splat(weights[t]), value, sums[i]);
        }
      }
      for (int i = 0; i < kVectors; ++i)
        s.write(out[r] + head * value_size + i * kLanes, sums[i] * factor);
    };
    F32 four[4], one[1];
    int done = 0;
    for (; done + 4 * kLanes <= value_size; done += 4 * kLanes) mix({done, kLanes}, four);
    each_vector(value_size - done, [&](Span s) { mix({done + s.start, s.lanes}, one); });
  });
}

// Finds the cell of a row's token `back` positions ago. `at` throws, so a task must not call it.
struct Cells {
  int at(int r, int back) const {
    check_index(*positions[r], paths.width);
    const int cell = paths[r][*positions[r] - back];
    check_index(cell, count);
    return cell;
  }

  View<int32_t> paths, positions;
  int count;
};

// (out, x, taps, cache, paths, positions), ints (dilation). The work is too little for threads.
inline void convolve_cached(const Call& call) {
  const View<float> out = call.buffers[0], x = call.buffers[1], taps = call.buffers[2],
                    cache = call.buffers[3];
  const Cells cells{call.buffers[4], call.buffers[5], cache.rows};
  for (int r = 0; r < x.rows; ++r) memcpy(cache[cells.at(r, 0)], x[r], x.width * sizeof(float));
  for (int r = 0; r < x.rows; ++r) {
    float* sums = out[r];
    for (int tap = 0; tap < min(taps.rows, *cells.positions[r] / call.ints[0] + 1); ++tap) {
      const float *past = cache[cells.at(r, tap * call.ints[0])], *weights = taps[tap];
      each_vector(x.width, [&](Span s) {
        s.write(sums, mul_add(s.read(past), s.read(weights), tap ? s.read(sums) : splat(0)));
      });
    }
  }
}

// (ids, tokens, cache, paths, positions), ints (slots, stride, up to 4 orders)
inline void hash_ngrams(const Call& call) {
  const View<int32_t> ids = call.buffers[0], tokens = call.buffers[1], cache = call.buffers[2];
  const Cells cells{call.buffers[3], call.buffers[4], cache.rows};
  const uint32_t slots = call.ints[0], stride = call.ints[1];
  int orders = 1;
  while (orders < 4 && call.ints[2 + orders]) ++orders;
  const int per_order = ids.width / orders;
  for (int r = 0; r < ids.rows; ++r) *cache[cells.at(r, 0)] = *tokens[r];
  for (int r = 0; r < ids.rows; ++r) {
    for (int table = 0; table < ids.width; ++table) {
      const int order = call.ints[2 + table / per_order];
      ids[r][table] = -1;
      if (*cells.positions[r] < order - 1) continue;
      uint32_t hash = 0x9E3779B9u * (table / per_order * stride + table % per_order + 1);
      for (int back = 0; back < order; ++back)
        hash = (hash ^ uint32_t(*cache[cells.at(r, back)])) * 0x01000193u;
      ids[r][table] = int32_t(table * slots + (hash ^ hash >> 15) % slots);
    }
  }
}

}  // namespace
