// Scaled dot-product attention over keys and values that many queries share: an encoder's
// self-attention, and a decoder's cross-attention. It is two matrix products around a softmax.
//
// `pack_kv` packs each head's keys and values as if they were weights, so both products run on the
// kernels of matmul.h, in int8 when the model is. Scores exist only for one chunk of queries and
// one head at a time.
//
// Keys and values first have their mean over the rows removed. Softmax ignores the mean key, the
// mean value is added back exactly, and the int8 range is spent on what tells the rows apart.
#pragma once

#include "dispatch.h"
#include "encode.h"
#include "softmax.h"

namespace {

// The byte offsets in one head's packed KV, which holds the mean value, then the keys [rows,
// key_size], then the transposed values [value_size, rows].
template <class Format>
struct HeadLayout {
  HeadLayout(int rows, int key_size, int value_size)
      : keys(whole_lines(value_size * sizeof(float))),
        values(keys + matrix_bytes<Format>(rows, key_size)),
        bytes(values + matrix_bytes<Format>(value_size, rows)) {}

  size_t keys, values, bytes;
};

inline size_t kv_size(int type, int rows, int key_size, int value_size) {
  return with_plain_format(type, [&](auto format) {
    return HeadLayout<decltype(format)>(rows, key_size, value_size).bytes;
  });
}

// Copies one head's columns of x to `centred`, less their mean over the rows.
inline void centre(View<float> x, int head, int size, float* mean, float* centred) {
  memset(mean, 0, size * sizeof(float));
  for (size_t r = 0; r < size_t(x.rows); ++r) {
    const float* row = x[r] + head * size;
    prefetch_bytes(row, 16 * x.width * sizeof(float), size * sizeof(float));
    each_vector(size, [&](Span s) {
      s.write(centred + r * size, s.read(row));
      s.write(mean, s.read(mean) + s.read(row));
    });
  }
  for (int i = 0; i < size; ++i) mean[i] /= float(x.rows);
  for (float* row = centred; row < centred + size_t(x.rows) * size; row += size) {
    each_vector(size, [&](Span s) { s.write(row, s.read(row) - s.read(mean)); });
  }
}

template <class Format>
void pack_kv_in(const Call& call) {
  const View<float> k = call.buffers[1], v = call.buffers[2];
  const int heads = call.ints[0], rows = k.rows;
  const int key_size = k.width / heads, value_size = v.width / heads;
  const HeadLayout<Format> layout(rows, key_size, value_size);
  const size_t widest = max(key_size, value_size);
  stapes::reserve_scratch(call.pool, (rows + size_t{1}) * widest * sizeof(float));

  parallel(call, 2 * heads, [&](int task, int thread) {
    const int head = task / 2;
    char* kv = static_cast<char*>(call.buffers[0].data) + head * layout.bytes;
    float* centred = reinterpret_cast<float*>(stapes::scratch(call.pool, thread));
    if (task % 2 == 0) {
      centre(k, head, key_size, centred + rows * widest, centred);
      for (int n = 0; n < rows; n += Format::kPanel) {
        encode_rows<Format>(panel_at<Format>(kv + layout.keys, n, key_size),
                            min(Format::kPanel, rows - n), key_size, [&](int row, Span s) {
                              return s.read(centred + size_t(n + row) * key_size);
                            });
      }
    } else {
      centre(v, head, value_size, reinterpret_cast<float*>(kv), centred);
      for (int n = 0; n < value_size; n += Format::kPanel) {
        encode_columns<Format>(panel_at<Format>(kv + layout.values, n, rows),
                               min(Format::kPanel, value_size - n), rows, [&](int input, Span s) {
                                 return s.read(centred + size_t(input) * value_size + n);
                               });
      }
    }
  });
}

// (kv, k, v), ints (heads)
inline void pack_kv(const Call& call) {
  with_plain_format(call.buffers[0].type, [&](auto format) { pack_kv_in<decltype(format)>(call); });
}

// out = softmax(scores) @ values, for one head's packed KV. `mixed` is scratch for the rows, each
// padded to a multiple of 64.
template <class Format, class Score>
STAPES_INLINE void mix_values(const Softmax<Format>& softmax, Score score, char* kv,
                              const HeadLayout<Format>& layout, int value_size, float* mixed,
                              float* out, size_t out_stride) {
  float totals[kQueryRows];
  const size_t mixed_stride = round_up(value_size, 64);
  softmax.run(score, totals).multiply(kv + layout.values, 0, value_size, mixed, mixed_stride);

  const float* mean = reinterpret_cast<const float*>(kv);
  for (int r = 0; r < softmax.rows; ++r) {
    each_vector(value_size, [&](Span s) {
      s.write(out + r * out_stride,
              mul_add(s.read(mixed + r * mixed_stride), splat(1 / totals[r]), s.read(mean)));
    });
  }
}

constexpr int kMaxCrossKvs = 7;

// Rows of q up to ends[0] attend to kvs[0], those from there to ends[1] to kvs[1], and so on.
template <class Format>
void attend_in(const Call& call, const stapes_buffer* kvs, const int32_t* ends, int count) {
  const View<float> out = call.buffers[0], q = call.buffers[1];
  const int heads = call.ints[0], group_size = heads / call.ints[1];
  const int key_size = q.width / heads, value_size = out.width / heads;
  const auto first_row = [&](int m) { return m ? ends[m - 1] : 0; };
  int first_task[kMaxCrossKvs + 1] = {}, max_keys = 0;
  for (int m = 0; m < count; ++m) {
    check_index(first_row(m), ends[m] + 1);
    first_task[m + 1] = first_task[m] + heads * ceil_div(ends[m] - first_row(m), kQueryRows);
    max_keys = max(max_keys, kvs[m].rows);
  }

  const int max_rows = min(q.rows, kQueryRows);
  const size_t mixed_bytes = sizeof(float) * max_rows * round_up(value_size, 64);
  const size_t query_bytes = Operand<Format>::scratch_bytes(max_rows, key_size);
  stapes::reserve_scratch(
      call.pool, mixed_bytes + query_bytes + Softmax<Format>::scratch_bytes(max_rows, max_keys));

  parallel(call, first_task[count], [&](int task, int thread) {
    int m = 0;
    while (task >= first_task[m + 1]) ++m;
    const stapes_buffer& kv = kvs[m];
    const int chunks = ceil_div(ends[m] - first_row(m), kQueryRows), index = task - first_task[m];
    const int head = index / chunks, top = first_row(m) + index % chunks * kQueryRows;
    const int rows = min(kQueryRows, ends[m] - top), keys = kv.rows;
    const HeadLayout<Format> layout(keys, key_size, value_size);
    char* head_kv = static_cast<char*>(kv.data) + head / group_size * layout.bytes;
    char* scratch = stapes::scratch(call.pool, thread);

    const Operand<Format> queries{q[top] + head * key_size, size_t(q.width), rows, key_size,
                                  scratch + mixed_bytes};
    for (int r = 0; r < rows; ++r) {
      prefetch_bytes(q[top + r] + head * key_size, rows * sizeof(float) * q.width,
                     key_size * sizeof(float));
      prefetch_bytes(out[top + r] + head * value_size, 0, value_size * sizeof(float));
    }
    queries.prepare();
    const auto score = [&](int first, int keys_now, float* scores, size_t stride) {
      queries.multiply(head_kv + layout.keys, first, keys_now, scores, stride);
    };
    const Softmax<Format> softmax{rows, keys, call.real, scratch + mixed_bytes + query_bytes};
    mix_values(softmax, score, head_kv, layout, value_size, reinterpret_cast<float*>(scratch),
               out[top] + head * value_size, out.width);
  });
}

// (out, q, kv), ints (heads, KV heads), real scale.
inline void attend(const Call& call) {
  with_plain_format(call.buffers[2].type, [&](auto format) {
    attend_in<decltype(format)>(call, call.buffers + 2, &call.buffers[1].rows, 1);
  });
}

// (out, q, ends, kvs...), with the ints and the real of `attend`.
inline void attend_each(const Call& call) {
  const View<int32_t> ends = call.buffers[2];
  for (int m = 0; m < ends.width; ++m) check_index(ends.data[m], call.buffers[1].rows + 1);
  with_plain_format(call.buffers[3].type, [&](auto format) {
    attend_in<decltype(format)>(call, call.buffers + 3, ends.data, ends.width);
  });
}

template <class Format>
void attention_map_in(const Call& call) {
  const View<float> out = call.buffers[0], q = call.buffers[1];
  const stapes_buffer& kv = call.buffers[2];
  const int heads = call.ints[0], kv_heads = call.ints[1], head = call.ints[2], keys = kv.rows;
  const int key_size = q.width / heads, stride = round_up(keys, 64);
  const HeadLayout<Format> layout(keys, key_size, kv.width / kv_heads - key_size);
  char* head_kv = static_cast<char*>(kv.data) + head / (heads / kv_heads) * layout.bytes;
  check_index(keys, out.width + 1);
  const Chunks chunks(q.rows, kQueryRows);
  const size_t floats = size_t(chunks.size) * stride;
  stapes::reserve_scratch(
      call.pool, floats * sizeof(float) + Operand<Format>::scratch_bytes(chunks.size, key_size));
  parallel(call, chunks.count, [&](int chunk, int thread) {
    const int top = chunks.first(chunk), rows = chunks.rows(chunk);
    float* scores = reinterpret_cast<float*>(stapes::scratch(call.pool, thread));
    const Operand<Format> queries{q[top] + head * key_size, size_t(q.width), rows, key_size,
                                  scores + floats};
    queries.prepare();
    queries.multiply(head_kv + layout.keys, 0, keys, scores, stride);
    for (int r = top; r < top + rows; ++r, scores += stride) {
      const F32 factor = splat(1 / exponentiate(scores, keys, call.real));
      each_vector(keys, [&](Span s) { s.write(out[r], s.read(scores) * factor); });
      memset(out[r] + keys, 0, (out.width - keys) * sizeof(float));
    }
  });
}

// (out, q, kv), ints (heads, KV heads, the head wanted), real scale.
inline void attention_map(const Call& call) {
  with_plain_format(call.buffers[2].type,
                    [&](auto format) { attention_map_in<decltype(format)>(call); });
}

}  // namespace
