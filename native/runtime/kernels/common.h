// Helpers for every kernel: views of buffers, parallel loops, and loops over a row's vectors.
//
// An op takes a Call. The comment above each op lists its buffers, results first, with "?" after an
// optional one, and then its scalar arguments. engine/specification.py says what it computes.
#pragma once

#include "../backend.h"
#include "../simd/simd.h"

namespace {

using stapes::Call;

// Kernels cannot use <algorithm> (see backend.h).
constexpr int min(int a, int b) { return a < b ? a : b; }
constexpr int max(int a, int b) { return a > b ? a : b; }
constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
constexpr int round_up(int a, int b) { return ceil_div(a, b) * b; }
// Rounds a size up to whole cache lines.
constexpr size_t whole_lines(size_t bytes) { return (bytes + 63) / 64 * 64; }

template <class T>
struct View {
  View(const stapes_buffer& buffer)
      : data(static_cast<T*>(buffer.data)), rows(buffer.rows), width(buffer.width) {}
  T* operator[](size_t row) const { return data + row * width; }

  T* data;
  int rows, width;
};

inline void check_index(int32_t index, int limit) {
  if (index < 0 || index >= limit) throw stapes::BadIndex{};
}

// Calls task(index, thread) for each index below `count`.
template <class Task>
void parallel(const Call& call, int count, Task task) {
  const auto thunk = [](void* closure, int index, int thread) {
    (*static_cast<Task*>(closure))(index, thread);
  };
  stapes::run_tasks(call.pool, count, thunk, &task);
}

// Calls task(row) for each row, in batches large enough to be worth giving to another thread.
template <class Task>
void parallel_rows(const Call& call, int rows, int width, Task task) {
  const int batch = ceil_div(8192, width);
  parallel(call, ceil_div(rows, batch), [&](int index, int) {
    for (int row = index * batch; row < min(rows, (index + 1) * batch); ++row) task(row);
  });
}

// Cuts `total` rows into the fewest chunks of at most `limit`, all of about the same size.
struct Chunks {
  Chunks(int rows, int limit)
      : total(rows), count(ceil_div(rows, limit)), size(count ? ceil_div(rows, count) : 0) {}
  int first(int chunk) const { return chunk * size; }
  int rows(int chunk) const { return min(size, total - chunk * size); }

  int total, count, size;
};

// One vector's columns of a row. Lanes past the end of the row read as `fill` and are not written.
struct Span {
  STAPES_INLINE F32 read(const float* row, float fill = 0) const {
    return lanes == kLanes ? load(row + start) : load_first(row + start, lanes, fill);
  }
  STAPES_INLINE F32 read(const uint16_t* row) const {
    if (lanes == kLanes) return load(row + start);
    uint16_t padded[kLanes] = {};
    memcpy(padded, row + start, lanes * sizeof *row);
    return load(padded);
  }
  STAPES_INLINE void write(float* row, F32 value) const {
    lanes == kLanes ? store(row + start, value) : store_first(row + start, lanes, value);
  }

  int start, lanes;
};

template <class Body>
STAPES_INLINE void each_vector(int width, Body body) {
  int start = 0;
  for (; start + kLanes <= width; start += kLanes) body(Span{start, kLanes});
  if (start < width) body(Span{start, width - start});
}

// Like each_vector, but a last partial vector overlaps the one before it. That is faster, for a
// body that may compute some lanes twice.
template <class Body>
STAPES_INLINE void each_overlapping(int width, Body body) {
  if (width < kLanes) return body(Span{0, width});
  for (int start = 0; start < width; start += kLanes)
    body(Span{min(start, width - kLanes), kLanes});
}

// Scalar loads, since gather instructions are no faster on AMD, or on Intel since 2023's microcode.
STAPES_INLINE F32 gather(const float* base, I32 offsets) {
  int32_t places[kLanes];
  float values[kLanes];
  store_bits(places, offsets);
  STAPES_UNROLL
  for (int i = 0; i < kLanes; ++i) values[i] = base[places[i]];
  return load(values);
}

// The address may lie past the end of a buffer, so it is never formed by pointer arithmetic.
STAPES_INLINE void prefetch_bytes(const void* base, size_t offset, size_t bytes) {
  const uintptr_t first = reinterpret_cast<uintptr_t>(base) + offset;
  for (size_t i = 0; i < bytes; i += 64) prefetch(reinterpret_cast<const void*>(first + i));
}

// Prefetches a stretch of memory a little at a time, so that reading it overlaps the arithmetic.
struct Prefetcher {
  Prefetcher(const void* base, size_t offset, int bytes, int advances)
      : next(reinterpret_cast<uintptr_t>(base) + offset),
        step(64 * ceil_div(bytes, 64 * advances)) {}

  STAPES_INLINE void advance() {
    const uintptr_t end = next + step;
    STAPES_LOOP
    do prefetch(reinterpret_cast<const void*>(next));
    while ((next += 64) != end);
  }

  uintptr_t next, step;
};

}  // namespace
