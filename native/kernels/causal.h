// Ops of a decoder that reads one long sequence, many rows at a time.
//
// In attention each vector lane owns one query, and keys and values are broadcast from their
// caches as they lie. So nothing is transposed or reduced across lanes. Keys go in blocks that
// start at fixed positions, with a running softmax, and a hidden key adds exactly zero: a row's
// result does not depend on the other rows. Bound by the float multiply instruction.
#pragma once

#include "functions.h"

namespace {

constexpr int kKeyBlock = 48;  // its scores stay in the L1 cache

// Which earlier positions a query sees.
struct Sight {
  bool sees(int query, int key) const {
    return key <= query && query - key < span && (key < prefix || query - key < window);
  }

  int span, window, prefix;
};

// out[n][lanes] = start(n) + the sum over i of a[n * step + i * stride] * b[i][lanes].
template <int Vectors, class Start>
STAPES_INLINE void broadcast_product(const float* a, size_t step, size_t stride, const float* b,
                                     int count, int depth, float* out, Start start) {
  constexpr int kWidth = Vectors * kLanes, kRows = Vectors == 1 ? 8 : 6;
  const auto tile = [&](int top, auto& sums) {
    constexpr int kSums = sizeof sums / sizeof *sums;
    STAPES_UNROLL
    for (int t = 0; t < kSums; ++t) sums[t] = start(out + top * kWidth + t * kLanes, t % Vectors);
    const float *factors = a + top * step, *line = b;
    for (int i = 0; i < depth; ++i, factors += stride, line += kWidth) {
      STAPES_UNROLL
      for (int t = 0; t < kSums; ++t) {
        const F32 factor = splat(factors[t / Vectors * step]);
        sums[t] = mul_add(factor, load(line + t % Vectors * kLanes), sums[t]);
      }
    }
    STAPES_UNROLL
    for (int t = 0; t < kSums; ++t) store(out + top * kWidth + t * kLanes, sums[t]);
  };
  F32 many[kRows * Vectors], some[4 * Vectors], one[Vectors];
  int top = 0;
  for (; top + kRows <= count; top += kRows) tile(top, many);
  for (; top + 4 <= count; top += 4) tile(top, some);
  for (; top < count; ++top) tile(top, one);
}

// Queries are numbered row by row, among the heads that share one head of keys.
template <int Vectors>
void attend_tile(const Call& call, Sight sight, int position, int key_head, int first, int count,
                 float* queries) {
  constexpr int kWidth = Vectors * kLanes;
  const View<float> out = call.buffers[0], q = call.buffers[1], keys = call.buffers[4],
                    values = call.buffers[5];
  const int heads = call.ints[0], sharing = heads / call.ints[1];
  const int key_size = q.width / heads, value_size = out.width / heads;
  const auto row = [&](int lane) { return (first + lane) / sharing; };
  const auto head = [&](int lane) { return key_head * sharing + (first + lane) % sharing; };
  float *mixed = queries + key_size * kWidth, *scores = mixed + value_size * kWidth;
  memset(queries, 0, (key_size + value_size) * kWidth * sizeof(float));
  int places[kWidth];
  for (int lane = 0; lane < count; ++lane) {
    const float* query = q[row(lane)] + head(lane) * key_size;
    for (int i = 0; i < key_size; ++i) queries[i * kWidth + lane] = query[i] * (call.real * kLog2E);
    places[lane] = position + row(lane);
  }

  F32 peaks[Vectors], totals[Vectors], kept[Vectors];
  for (int v = 0; v < Vectors; ++v) peaks[v] = splat(-1e30f), totals[v] = splat(0);
  const int earliest = places[0], latest = places[count - 1];
  for (int top = 0; top <= latest; top += kKeyBlock) {
    const int size = smaller(kKeyBlock, latest + 1 - top), nearest = earliest - (top + size - 1);
    if (nearest >= sight.span || (nearest >= sight.window && top >= sight.prefix)) continue;
    const float *key = keys[top] + key_head * key_size,
                *value = values[top] + key_head * value_size;
    for (size_t n = 0; n < size_t(size); ++n)
      prefetch_bytes(value, n * values.width * sizeof(float), value_size * sizeof(float));
    broadcast_product<Vectors>(key, keys.width, 1, queries, size, key_size, scores,
                               [](const float*, int) { return splat(0); });
    for (int n = 0; n < size; ++n) {
      prefetch_bytes(key, (n + size_t{kKeyBlock}) * keys.width * sizeof(float),
                     key_size * sizeof(float));
      if (sight.sees(earliest, top + n) && sight.sees(latest, top + n)) continue;
      for (int lane = 0; lane < count; ++lane) {
        if (!sight.sees(places[lane], top + n)) scores[n * kWidth + lane] = -INFINITY;
      }
    }
    for (int v = 0; v < Vectors; ++v) {
      float *begin = scores + v * kLanes, *end = begin + size * kWidth;
      F32 peak = peaks[v], total = splat(0);
      for (float* p = begin; p < end; p += kWidth) peak = larger(peak, load(p));
      for (float* p = begin; p < end; p += kWidth) {
        const F32 weight = power_of_two(load(p) - peak) - splat(0x1p-50f);  // less its floor
        store(p, weight);
        total = total + weight;
      }
      kept[v] = power_of_two(peaks[v] - peak);
      peaks[v] = peak, totals[v] = mul_add(totals[v], kept[v], total);
    }
    broadcast_product<Vectors>(value, 1, values.width, scores, value_size, size, mixed,
                               [&](const float* sum, int v) { return load(sum) * kept[v]; });
  }

  for (int v = 0; v < Vectors; ++v) store(scores + v * kLanes, splat(1) / totals[v]);
  for (int lane = 0; lane < count; ++lane) {
    float* target = out[row(lane)] + head(lane) * value_size;
    for (int i = 0; i < value_size; ++i) target[i] = mixed[i * kWidth + lane] * scores[lane];
  }
}

// (out, q, k, v, keys, values, place), ints (heads, cache heads, span, window), real scale.
inline void attend_causal(const Call& call) {
  const View<float> q = call.buffers[1], k = call.buffers[2], v = call.buffers[3],
                    keys = call.buffers[4], values = call.buffers[5];
  const int32_t* place = View<int32_t>(call.buffers[6])[0];
  const int position = place[0], key_heads = call.ints[1];
  const Sight sight{call.ints[2], call.ints[3], place[1]};
  check_index(position, keys.rows - q.rows + 1);
  memcpy(keys[position], k.data, size_t(k.rows) * k.width * sizeof(float));
  memcpy(values[position], v.data, size_t(v.rows) * v.width * sizeof(float));

  constexpr int kWidth = kFloatVectors * kLanes;
  const int total = q.rows * (call.ints[0] / key_heads), tiles = ceil_div(total, kWidth);
  const size_t lines = (k.width + v.width) / key_heads + kKeyBlock;
  stapes::reserve_scratch(call.pool, lines * kWidth * sizeof(float));
  parallel(call, key_heads * tiles, [&](int task, int thread) {
    const int first = task % tiles * kWidth, count = smaller(kWidth, total - first);
    const auto attend = count <= kLanes       ? attend_tile<1>
                        : count <= 2 * kLanes ? attend_tile<2>
                                              : attend_tile<kFloatVectors>;
    attend(call, sight, position, task / tiles, first, count,
           reinterpret_cast<float*>(stapes::scratch(call.pool, thread)));
  });
}

// (x, probes, pools), ints (first pool), real scale. A pool is a weighted sum of the rows so far,
// then the sum of the weights, and the score that has a weight of 1.
inline void pool_rows(const Call& call) {
  const View<float> x = call.buffers[0], probes = call.buffers[1], pools = call.buffers[2];
  parallel_rows(call, probes.rows, x.rows * x.width + 1, [&](int probe) {
    float *sum = pools[call.ints[0] + probe], &total = sum[x.width], &peak = sum[x.width + 1];
    for (int r = 0; r < x.rows; ++r) {
      const float score = call.real * inner_product(x[r], probes[probe], x.width);
      if (total == 0) peak = score;
      const float less = expf(fmaxf(-fabsf(score - peak), -30));  // never a subnormal
      const float kept = score > peak ? less : 1, weight = score > peak ? 1 : less;
      each_vector(x.width, [&](Span s) {
        s.write(sum, mul_add(s.read(x[r]), splat(weight), s.read(sum) * splat(kept)));
      });
      total = total * kept + weight, peak = fmaxf(peak, score);
    }
  });
}

}  // namespace
