// Attention and convolution for a cache-aware streaming encoder (Noroozi et al., 2024), whose rows
// are the next frames of one or more streams.
//
// A run (slot, position, rows, chunk) says that the next `rows` rows are the frames, from
// `position` on, of the stream that owns `slot`. A ring buffer caches each stream's latest earlier
// frames: frame t is its row slot * length + t % length. An op reads the past there and the present
// from its input, and only then updates the ring, so a ring's size does not depend on a run's.
// Nothing before frame 0 is read, so a slot is reused without clearing it.
#pragma once

#include "functions.h"
#include "shuffles.h"

namespace {

struct Run {
  int32_t slot, position, rows, chunk;
};

// A row's run, and the frame of its stream that the row holds.
struct Place {
  Run run;
  int top;  // the run's first row
  int frame;
};

struct Runs {
  Runs(const stapes_buffer& buffer, int total_rows, int slots, int widest_chunk)
      : runs(static_cast<const Run*>(buffer.data)) {
    for (const Run* run = runs; run < runs + buffer.rows; ++run) {
      check_index(run->slot, slots);
      check_index(run->position, 1 << 30);
      check_index(run->rows, total_rows + 1);
      check_index(run->chunk, widest_chunk + 1);
      if (run->chunk == 0) throw stapes::BadIndex{};
      total_rows -= run->rows;
    }
    check_index(total_rows, 1);
  }

  Place place(int row) const {
    const Run* run = runs;
    int top = 0;
    for (; row >= top + run->rows; ++run) top += run->rows;
    return {*run, top, run->position + row - top};
  }

  const Run* runs;
};

// A stream's frames of one tensor: the earlier ones in the ring buffer, and this run's in `fresh`.
struct Frames {
  float* cell(const Run& run, int frame) const { return ring[run.slot * length + frame % length]; }
  const float* at(const Place& place, int frame) const {
    const int ahead = frame - place.run.position;
    return ahead < 0 ? cell(place.run, frame) : fresh[place.top + ahead];
  }
  void append(const Place& place) const {
    if (place.frame + length < place.run.position + place.run.rows) return;
    memcpy(cell(place.run, place.frame), at(place, place.frame), ring.width * sizeof(float));
  }

  View<float> fresh, ring;
  int length;
};

// Queries of one chunk go together, so that they share each row that is read.
constexpr int kQueries = 4, kRowsAtOnce = kLanes / kQueries;

// products[i][n] = queries[n] . rows[i], for `count` rounded up to whole steps.
inline void multiply_rows(const float* queries, const float* const* rows, int count, int size,
                          float* products) {
  for (int first = 0; first < count; first += kRowsAtOnce) {
    F32 sums[kLanes];
    STAPES_UNROLL
    for (int t = 0; t < kLanes; ++t) sums[t] = splat(0);
    each_vector(size, [&](Span s) {
      STAPES_UNROLL
      for (int t = 0; t < kLanes; ++t) {
        const F32 query = s.read(queries + t % kQueries * size);
        sums[t] = mul_add(query, s.read(rows[first + t / kQueries]), sums[t]);
      }
    });
    store(products + first * kQueries, fold<Add>(sums));
  }
}

// (out, q, k, v, keys, values, table, biases, runs), ints (heads, past, widest chunk), real
// scale. Bound by the L2 cache, which holds one head's window while its queries pass.
inline void attend_chunks(const Call& call) {
  const View<float> out = call.buffers[0], q = call.buffers[1], table = call.buffers[6],
                    biases = call.buffers[7];
  const int heads = call.ints[0], past = call.ints[1], widest = call.ints[2],
            size = q.width / heads;
  const Frames keys{call.buffers[2], call.buffers[4], past};
  const Frames values{call.buffers[3], call.buffers[5], past};
  const Runs runs(call.buffers[8], q.rows, keys.ring.rows / past, widest);

  const size_t max_rows = round_up(past + widest + kQueries, kLanes);  // rows in a window
  stapes::reserve_scratch(call.pool, 3 * max_rows * sizeof(float*) +
                                         kQueries * (2 * size + 3 * max_rows) * sizeof(float));
  parallel(call, heads * q.rows, [&](int task, int thread) {
    const int top = task % q.rows, column = task / q.rows * size;
    const Place place = runs.place(top);
    const int chunk = place.run.chunk, own = place.frame / chunk * chunk;
    if ((place.frame - own) % kQueries && top != place.top) return;  // an earlier row's task has it
    const int first = own - min(own, past / chunk * chunk);
    const int end = min(own + chunk, place.run.position + place.run.rows), count = end - first;
    const int queries = min(kQueries - (place.frame - own) % kQueries, end - place.frame);

    auto** key_rows = reinterpret_cast<const float**>(stapes::scratch(call.pool, thread));
    const float **value_rows = key_rows + max_rows, **table_rows = value_rows + max_rows;
    float* biased = reinterpret_cast<float*>(table_rows + max_rows);  // [2][kQueries][size]
    float *by_content = biased + 2 * kQueries * size,
          *by_position = by_content + kQueries * max_rows,
          *weights = by_position + kQueries * max_rows;
    const int farthest = place.frame + queries - 1 - first + widest - 1;
    for (int i = 0; i < int(max_rows); ++i) {
      key_rows[i] = keys.at(place, first + min(i, count - 1)) + column;
      value_rows[i] = values.at(place, first + min(i, count - 1)) + column;
      table_rows[i] = table[farthest - min(i, count + queries - 2)] + column;
    }
    if (top == place.top) {  // the window is cold, and its rows are pages apart
      for (size_t i = 0; i < 3 * max_rows; ++i)
        prefetch_bytes(key_rows[i], 0, size * sizeof(float));
    }
    for (int n = 0; n < 2 * kQueries; ++n) {
      const float* query = q[top + min(n % kQueries, queries - 1)] + column;
      each_vector(size, [&](Span s) {
        s.write(biased + n * size, s.read(query) + s.read(biases[n / kQueries] + column));
      });
    }
    multiply_rows(biased, key_rows, count, size, by_content);
    multiply_rows(biased + kQueries * size, table_rows, count + queries - 1, size, by_position);

    float totals[kQueries];
    for (int n = 0; n < queries; ++n) {
      for (int i = 0; i < count; ++i) {
        weights[n * max_rows + i] =
            by_content[i * kQueries + n] + by_position[(i + queries - 1 - n) * kQueries + n];
      }
      totals[n] = exponentiate(weights + n * max_rows, count, call.real);
    }
    each_vector(size, [&](Span s) {
      F32 sums[kQueries];
      const float* own_weights[kQueries];
      STAPES_UNROLL
      for (int n = 0; n < kQueries; ++n) {
        sums[n] = splat(0);
        own_weights[n] = weights + min(n, queries - 1) * max_rows;
      }
      for (int i = 0; i < count; ++i) {
        const F32 value = s.read(value_rows[i]);
        STAPES_UNROLL
        for (int n = 0; n < kQueries; ++n)
          sums[n] = mul_add(splat(own_weights[n][i]), value, sums[n]);
      }
      STAPES_UNROLL
      for (int n = 0; n < kQueries; ++n) {
        if (n < queries) s.write(out[top + n] + column, sums[n] * splat(1 / totals[n]));
      }
    });
  });
  parallel_rows(call, q.rows, q.width, [&](int r) {
    keys.append(runs.place(r));
    values.append(runs.place(r));
  });
}

// (out, x, taps, bias?, ring, runs)
inline void convolve_causal(const Call& call) {
  const View<float> out = call.buffers[0], taps = call.buffers[2], bias = call.buffers[3];
  const Frames x{call.buffers[1], call.buffers[4], taps.rows - 1};
  const Runs runs(call.buffers[5], out.rows, x.ring.rows / x.length, 1 << 30);
  parallel_rows(call, out.rows, out.width * taps.rows / 4 + 1, [&](int r) {
    const Place place = runs.place(r);
    float* sums = out[r];
    each_vector(out.width, [&](Span s) { s.write(sums, bias.data ? s.read(bias[0]) : splat(0)); });
    for (int back = min(x.length, place.frame); back >= 0; --back) {
      const float *row = x.at(place, place.frame - back), *tap = taps[x.length - back];
      each_vector(out.width,
                  [&](Span s) { s.write(sums, mul_add(s.read(row), s.read(tap), s.read(sums))); });
    }
  });
  parallel_rows(call, out.rows, out.width, [&](int r) { x.append(runs.place(r)); });
}

}  // namespace
