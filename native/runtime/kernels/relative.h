// Self-attention with relative positions (Transformer-XL, Dai et al., 2019), on a packed KV:
//
//   score[i, j] = (q[i] + u) . k[j] + (q[i] + v) . table[centre + j - i]
//
// A chunk of queries is multiplied only by the rows of the table that it can reach, and each
// query then reads its own run of that product, so the "relative shift" moves no data. Three
// products on the kernels of matmul.h, bound by the multiply instruction.
#pragma once

#include "attention.h"

namespace {

constexpr int kTableAlignment = 64;  // of each head's rows: whole panels, in every format

// Copies one head's columns of some rows of q, plus that head's part of `bias`.
inline void add_bias(View<float> q, int top, int rows, int first, int size, const float* bias,
                     float* out) {
  for (int r = 0; r < rows; ++r) {
    prefetch_bytes(q[top + r] + first, 8 * q.width * sizeof(float), size * sizeof(float));
    each_vector(size, [&](Span s) {
      s.write(out + r * size, s.read(q[top + r] + first) + s.read(bias + first));
    });
  }
}

// out[r, n] = x[r] . table[first + n]. `first` starts a panel.
STAPES_SHARED void multiply_by_table(const float* x, int rows, const stapes_buffer& table,
                                     int first, int outputs, void* scratch, float* out,
                                     size_t out_stride) {
  with_plain_format(table.type, [&](auto format) {
    const Operand<decltype(format)> operand{x, size_t(table.width), rows, table.width, scratch};
    operand.prepare();
    operand.multiply(table.data, first, outputs, out, out_stride);
  });
}

template <class Format>
void attend_relative_in(const Call& call) {
  const View<float> out = call.buffers[0], q = call.buffers[1], biases = call.buffers[4];
  const stapes_buffer &kv = call.buffers[2], &table = call.buffers[3];
  const int heads = call.ints[0], centre = call.ints[1], left = call.ints[2], right = call.ints[3];
  const int size = q.width / heads, keys = q.rows;
  check_index(keys - 1, centre + 1);
  const HeadLayout<Format> layout(keys, size, size);
  const int chunks = ceil_div(keys, kQueryRows), max_rows = min(keys, kQueryRows);

  const size_t shifted_stride = stride_for(keys + max_rows + kTableAlignment);
  const size_t floats = max_rows * (shifted_stride + round_up(size, 64));
  const size_t query_bytes = Operand<Q8>::scratch_bytes(max_rows, size);
  stapes::reserve_scratch(call.pool, floats * sizeof(float) + query_bytes +
                                         Softmax<Format>::scratch_bytes(max_rows, keys));

  parallel(call, heads * chunks, [&](int task, int thread) {
    const int head = task / chunks, top = task % chunks * kQueryRows;
    const int rows = min(kQueryRows, keys - top);
    char* head_kv = static_cast<char*>(kv.data) + head * layout.bytes;
    float* by_position = reinterpret_cast<float*>(stapes::scratch(call.pool, thread));
    float* mixed = by_position + max_rows * shifted_stride;
    float* biased = mixed;  // free until the values are mixed
    char* patches = reinterpret_cast<char*>(by_position + floats);

    const int nearest = (centre - (top + rows - 1)) / kTableAlignment * kTableAlignment;
    add_bias(q, top, rows, head * size, size, biases[1], biased);
    multiply_by_table(biased, rows, table, head * (table.rows / heads) + nearest,
                      centre - top + keys - nearest, patches, by_position, shifted_stride);

    add_bias(q, top, rows, head * size, size, biases[0], biased);
    const Operand<Format> queries{biased, size_t(size), rows, size, patches};
    queries.prepare();
    const auto score = [&](int first, int count, float* row, size_t stride) {
      queries.multiply(head_kv + layout.keys, first, count, row, stride);
      for (int r = 0; r < rows; ++r, row += stride) {
        const int own = top + r - first;  // the query's frame, among these keys
        const float* shifted = by_position + r * shifted_stride + (centre - own - nearest);
        each_vector(count, [&](Span s) { s.write(row, s.read(row) + s.read(shifted)); });
        for (int j = 0; j < min(own - left, count); ++j) row[j] = -INFINITY;
        for (int j = max(own + right + 1, 0); j < count; ++j) row[j] = -INFINITY;
      }
    };
    const Softmax<Format> softmax{rows, keys, call.real, patches + query_bytes};
    mix_values(softmax, score, head_kv, layout, size, mixed, out[top] + head * size, out.width);
  });
}

// (out, q, kv, table, biases), ints (heads, the table's row for a distance of 0, the frames
// that a query sees before it, and after it), real scale.
inline void attend_relative(const Call& call) {
  with_plain_format(call.buffers[2].type,
                    [&](auto format) { attend_relative_in<decltype(format)>(call); });
}

}  // namespace
