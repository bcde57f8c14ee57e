// The ops that read a packed matrix.
#pragma once

#include "functions.h"
#include "matmul.h"
#include "pack.h"

namespace {

// A task's sums must stay in the L1 cache. In `stapes bench`, 48 rows do as well and 128 no better.
constexpr int kTileRows = 72;

template <class Format>
void linear_in(const Call& call) {
  const int parts = call.buffers[1].width / call.buffers[2].width;
  const auto split = [&](stapes_buffer buffer) {
    return stapes_buffer{buffer.data, buffer.rows * parts, buffer.width / parts, buffer.type};
  };
  const View<float> out = split(call.buffers[0]), x = split(call.buffers[1]),
                    bias = call.buffers[3], residual = split(call.buffers[4]);
  constexpr int kColumns = round_up(32, Format::kPanel);
  const Chunks chunks(x.rows, kTileRows);
  const int strips = ceil_div(out.width, kColumns);

  // A thread rounds a chunk of x for itself and keeps it for its next task. That needs no barrier,
  // and shares of tasks are contiguous, so few chunks are rounded twice.
  struct Scratch {
    alignas(64) int prepared;  // 1 + the chunk that follows this struct
    alignas(64) float sums[kTileRows][kColumns];
  };
  const size_t rounded_bytes = Operand<Format>::scratch_bytes(chunks.size, x.width);
  const size_t most = Format::kInteger * chunks.size * size_t(most_remainders(x.width / kBlock));
  stapes::reserve_scratch(call.pool,
                          sizeof(Scratch) + rounded_bytes + (most + 1) * sizeof(Remainder));

  parallel(call, chunks.count * strips, [&](int task, int thread) {
    Scratch& own = *reinterpret_cast<Scratch*>(stapes::scratch(call.pool, thread));
    const int chunk = task / strips, top = chunks.first(chunk), rows = chunks.rows(chunk);
    const int left = task % strips * kColumns, columns = smaller(kColumns, out.width - left);
    Operand<Format> operand{x[top], size_t(x.width), rows, x.width, &own + 1};
    if constexpr (Format::kInteger) {
      auto* list = reinterpret_cast<Remainder*>(reinterpret_cast<char*>(&own + 1) + rounded_bytes);
      operand.remainders = list;
      if (own.prepared != chunk + 1) {
        operand.prepare(0, rows);
        find_remainders<Format, kTileRows>(x[top], rows, x.width,
                                           static_cast<Quantized*>(operand.scratch), list);
        own.prepared = chunk + 1;
      }
    }
    for (int r = top; r < top + rows; ++r) {  // too far apart for the hardware to foresee
      prefetch_bytes(out[r] + left, 0, sizeof own.sums[0]);
      if (residual.data) prefetch_bytes(residual[r] + left, 0, sizeof own.sums[0]);
    }
    multiply(operand, call.buffers[2].data, left, columns, own.sums[0], kColumns);

    with_activation(call.ints[0], [&](auto activate) {
      const F32 scale = splat(call.real);
      each_vector(columns, [&](Span s) {
        const F32 shift = bias.data ? s.read(bias.data + left) : splat(0);
        const size_t stride = out.width;
        const float* addend = residual.data ? residual[top] + left : nullptr;
        float* target = out[top] + left;
        for (int r = 0, end = rows; r < end; ++r) {
          const F32 y = activate(load(own.sums[r] + s.start) + shift);
          s.write(target + r * stride,
                  mul_add(y, scale, addend ? s.read(addend + r * stride) : splat(0)));
        }
      });
    });
  });
}

// (out, x, matrix, bias?, residual?), ints (activation), real scale. A row of x may be several
// inputs side by side.
inline void linear(const Call& call) {
  with_format(call.buffers[2].type, [&](auto format) { linear_in<decltype(format)>(call); });
}

// Writes the weights of one output as floats.
template <class Format>
void read_row(const stapes_buffer& matrix, int row, float* out) {
  const auto* panel = panel_at<Format>(matrix.data, row, matrix.width);
  const int vector = row % Format::kPanel / kLanes * kLanes;
  const auto own_lane = [lane = row % kLanes](F32 values) {
    float lanes[kLanes];
    store(lanes, values);
    return lanes[lane];
  };
  if constexpr (Format::kInteger) {
    for (int first = 0; first < matrix.width; first += kBlock) {
      Unpacked w;
      Format::unpack(panel[first / Format::kDepth], first % Format::kDepth / kBlock, vector, w);
      for (int i = 0; i < kBlock; ++i) {
        // Adding to a byte's own place in the lane wraps it, as its signedness requires.
        const I32 centred = w.codes[i / 4] + (splat_int(-Format::kZero) << i % 4 * 8);
        F32 value = byte_of(centred, i % 4) * w.scales[i * Format::kScales / kBlock];
        if constexpr (Format::kOffset) value = value + w.offset;
        out[first + i] = own_lane(value);
      }
    }
  } else {
    for (int i = 0; i < matrix.width; ++i) out[i] = own_lane(load(panel[i].values + vector));
  }
}

// (out, matrix, ids, residual?)
inline void lookup(const Call& call) {
  const View<float> out = call.buffers[0], residual = call.buffers[3];
  const stapes_buffer& matrix = call.buffers[1];
  const View<int32_t> ids = call.buffers[2];
  for (int r = 0; r < ids.rows; ++r) check_index(*ids[r], matrix.rows);
  parallel_rows(call, out.rows, out.width, [&](int r) {
    with_format(matrix.type,
                [&](auto format) { read_row<decltype(format)>(matrix, *ids[r], out[r]); });
    if (!residual.data) return;
    each_vector(out.width, [&](Span s) { s.write(out[r], s.read(out[r]) + s.read(residual[r])); });
  });
}

}  // namespace
