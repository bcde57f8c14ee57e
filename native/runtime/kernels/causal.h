// Causal self-attention over the KV cache of one long sequence, many rows at a time, and attention
// pooling. Needle uses both.
//
// Keys are cached in transposed blocks, so both products of attention read the cache in place.
// A task is one row and one KV head, so a row's result does not depend on the other rows. Many
// rows: bound by the float multiply instruction. One row: bound by reading the cache.
#pragma once

#include "functions.h"
#include "product.h"

namespace {

constexpr int kKeyBlock = 64;  // KEY_BLOCK of ops/causal.py
constexpr int kManyRows = 32;  // from which a cache of halves is made floats once for them all

struct Range {
  int first, last;
};

// Stores a row of floats in a cache, with its elements `stride` apart.
template <class Element>
void append_row(const float* row, int width, Element* cache, size_t stride) {
  each_vector(width, [&](Span s) {
    Element elements[kLanes];
    store(elements, s.read(row));
    for (int i = 0; i < s.lanes; ++i) cache[(s.start + i) * stride] = elements[i];
  });
}

template <class Element>
void attend_to_caches(const Call& call, View<Element> keys, View<Element> values) {
  const View<float> out = call.buffers[0], q = call.buffers[1];
  const int32_t* positions = View<int32_t>(call.buffers[6])[0];
  const int position = positions[0], prefix = positions[1], kv_heads = call.ints[1];
  const int group_size = call.ints[0] / kv_heads, span = call.ints[2], window = call.ints[3];
  const int key_size = keys.width / kv_heads, value_size = values.width / kv_heads;
  const size_t stride = round_up(position + q.rows, kKeyBlock) + 2 * kKeyBlock + kLanes;
  stapes::reserve_scratch(call.pool, group_size * (stride + 1) * sizeof(float));
  parallel(call, kv_heads * q.rows, [&](int task, int thread) {
    const int head = task % kv_heads, r = task / kv_heads, end = position + r + 1;
    const size_t ahead = r ? 0 : kKeyBlock;  // cache rows to prefetch, for later rows too
    float* scores = reinterpret_cast<float*>(stapes::scratch(call.pool, thread));
    float *totals = scores + group_size * stride, *mixed = out[r] + head * group_size * value_size;
    const int oldest = end - min(end, span), recent = end - min(end - oldest, window);
    const Range visible[] = {{oldest, min(prefix, recent)}, {recent, end}};

    const Strided<> queries{q[r] + head * group_size * key_size, size_t(key_size)};
    int count = 0;
    for (const auto [first, last] : visible) {
      if (first >= last) continue;
      const int skew = first % kKeyBlock;
      for (int top = first - skew; top < last; top += kKeyBlock) {
        const Strided<Element> block{keys[top] + head * key_size * kKeyBlock, kKeyBlock};
        const Strided<> target{scores + count + skew + top - first, stride};
        Product<Element>{queries,           block, target, group_size, key_size, kKeyBlock,
                         ahead * keys.width}
            .run();
      }
      for (float* row = scores + count; skew && row < totals; row += stride)
        memmove(row, row + skew, (last - first) * sizeof(float));
      count += last - first;
    }
    for (int h = 0; h < group_size; ++h)
      totals[h] = exponentiate(scores + h * stride, count, call.real);

    count = 0;
    for (const auto [first, last] : visible) {
      if (first >= last) continue;
      const Strided<> weights{scores + count, stride}, target{mixed, size_t(value_size)};
      const Strided<Element> cached{values[first] + head * value_size, size_t(values.width)};
      Product<Element> product{weights, cached, target, group_size, last - first, value_size};
      product.ahead = ahead / 2 * values.width;
      product.accumulate = count > 0;
      product.run();
      count += last - first;
    }
    for (int h = 0; h < group_size; ++h, mixed += value_size)
      each_vector(value_size, [&](Span s) { s.write(mixed, s.read(mixed) / splat(totals[h])); });
  });
}

// Copies the first rows of a cache to `floats`.
template <class Element>
View<float> widened(const Call& call, View<Element> cache, int rows, float* floats) {
  const View<float> out = stapes_buffer{floats, rows, cache.width, STAPES_F32};
  parallel_rows(call, rows, cache.width, [&](int r) {
    each_vector(cache.width, [&](Span s) { s.write(out[r], s.read(cache[r])); });
  });
  return out;
}

template <class Element>
void attend_causal_in(const Call& call) {
  const View<float> k = call.buffers[2], v = call.buffers[3];
  const View<Element> keys = call.buffers[4], values = call.buffers[5];
  const int position = *View<int32_t>(call.buffers[6])[0];
  check_index(position, keys.rows / kKeyBlock * kKeyBlock - k.rows + 1);
  for (int r = 0; r < k.rows; ++r) {
    const int offset = (position + r) % kKeyBlock;
    append_row(k[r], k.width, keys[position + r - offset] + offset, kKeyBlock);
    append_row(v[r], v.width, values[position + r], 1);
  }
  if (sizeof(Element) == sizeof(float) || k.rows < kManyRows)
    return attend_to_caches(call, keys, values);

  const size_t end = round_up(position + k.rows, kKeyBlock);
  auto* floats = reinterpret_cast<float*>(
      stapes::shared_scratch(call.pool, end * (k.width + v.width) * sizeof(float)));
  attend_to_caches(call, widened(call, keys, int(end), floats),
                   widened(call, values, position + k.rows, floats + end * k.width));
}

// (out, q, k, v, keys, values, positions), ints (heads, KV heads, span, window), real scale. The
// caches are of floats or of halves.
inline void attend_causal(const Call& call) {
  call.buffers[4].type == STAPES_F16 ? attend_causal_in<uint16_t>(call)
                                     : attend_causal_in<float>(call);
}

// (x, probes, pools), ints (first pool), real scale. A pool is the state of an online softmax: the
// weighted sum of the rows so far, then the sum of the weights, and the highest score.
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
      total = total * kept + weight;
      peak = fmaxf(peak, score);
    }
  });
}

}  // namespace
