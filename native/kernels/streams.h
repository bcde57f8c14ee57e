// Ops of a streaming encoder, whose rows are the next frames of one or more streams.
//
// A run (slot, position, rows, chunk) says that the next `rows` rows are the frames, from
// `position` on, of the stream that owns `slot`. A ring keeps each stream's latest earlier frames:
// frame t is its row slot * length + t % length. An op reads the past there and the present from
// its input, and only then updates the ring, so a ring's size does not depend on a run's.
// Nothing before frame 0 is read, so a slot is reused without clearing it.
#pragma once

#include "functions.h"

namespace {

struct Run {
  int32_t slot, position, rows, chunk;
};

// Where a row stands in its stream.
struct Place {
  Run run;
  int top;  // the run's first row
  int frame;
};

struct Runs {
  Runs(const stapes_buffer& buffer, int total_rows, int slots, int widest_chunk)
      : runs(static_cast<const Run*>(buffer.data)) {
    for (const Run* run = runs; run < runs + buffer.rows; total_rows -= run++->rows) {
      check_index(run->slot, slots);
      check_index(run->position, 1 << 30);
      check_index(run->rows, total_rows + 1);
      check_index(run->chunk, widest_chunk + 1);
      if (run->chunk == 0) throw stapes::BadIndex{};
    }
    check_index(total_rows, 1);
  }

  Place place(int row) const {
    const Run* run = runs;
    int top = 0;
    while (row >= top + run->rows) top += run++->rows;
    return {*run, top, run->position + row - top};
  }

  const Run* runs;
};

// The frames of one tensor, past and present.
struct Frames {
  float* cell(const Run& run, int frame) const { return ring[run.slot * length + frame % length]; }
  const float* at(const Place& place, int frame) const {
    const int ahead = frame - place.run.position;
    return ahead < 0 ? cell(place.run, frame) : fresh[place.top + ahead];
  }
  void remember(const Place& place) const {
    if (place.frame + length < place.run.position + place.run.rows) return;
    memcpy(cell(place.run, place.frame), at(place, place.frame), ring.width * sizeof(float));
  }

  View<float> fresh, ring;
  int length;
};

// (out, q, k, v, keys, values, distances, biases, runs), ints (heads, past, widest chunk), real
// scale. Bound by the L2 cache, which holds one head's window while its queries pass.
inline void attend_chunks(const Call& call) {
  const View<float> out = call.buffers[0], q = call.buffers[1], distances = call.buffers[6],
                    biases = call.buffers[7];
  const int heads = call.ints[0], past = call.ints[1], widest = call.ints[2],
            size = q.width / heads;
  const Frames keys{call.buffers[2], call.buffers[4], past},
      values{call.buffers[3], call.buffers[5], past};
  const Runs runs(call.buffers[8], q.rows, keys.ring.rows / past, widest);

  stapes::reserve_scratch(call.pool, (size_t{3} * size + past + widest) * sizeof(float));
  parallel(call, heads * q.rows, [&](int task, int thread) {
    const int r = task % q.rows, column = task / q.rows * size;
    const Place place = runs.place(r);
    const int chunk = place.run.chunk, own = place.frame / chunk * chunk;
    const int first = own - smaller(own, past / chunk * chunk),
              count = smaller(own + chunk, place.run.position + place.run.rows) - first;
    const auto distance = [&](int i) { return distances[place.frame - first - i + widest - 1]; };

    float* for_key = reinterpret_cast<float*>(stapes::scratch(call.pool, thread));
    float *for_distance = for_key + size, *mixed = for_distance + size, *weights = mixed + size;
    each_vector(size, [&](Span s) {
      s.write(for_key, s.read(q[r] + column) + s.read(biases[0] + column));
      s.write(for_distance, s.read(q[r] + column) + s.read(biases[1] + column));
      s.write(mixed, splat(0));
    });
    for (int i = 0; i < count; ++i) {
      const float *key = keys.at(place, first + i) + column, *apart = distance(i) + column;
      if (r == place.top) {  // the window is cold, and its rows are pages apart
        const size_t row_bytes = q.width * sizeof(float), bytes = size * sizeof(float);
        prefetch_bytes(key, 4 * row_bytes, bytes);
        prefetch_bytes(apart, 0 - 4 * row_bytes, bytes);
        prefetch_bytes(values.at(place, first + i) + column, 0, bytes);
      }
      F32 by_content = splat(0), by_distance = splat(0);
      each_vector(size, [&](Span s) {
        by_content = mul_add(s.read(for_key), s.read(key), by_content);
        by_distance = mul_add(s.read(for_distance), s.read(apart), by_distance);
      });
      weights[i] = reduce_sum(by_content + by_distance);
    }
    const float factor = 1 / exponentiate(weights, count, call.real);
    for (int i = 0; i < count; ++i) {
      const float* value = values.at(place, first + i) + column;
      const F32 weight = splat(weights[i] * factor);
      each_vector(size,
                  [&](Span s) { s.write(mixed, mul_add(weight, s.read(value), s.read(mixed))); });
    }
    memcpy(out[r] + column, mixed, size * sizeof(float));
  });
  parallel_rows(call, q.rows, q.width, [&](int r) {
    keys.remember(runs.place(r));
    values.remember(runs.place(r));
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
    for (int back = smaller(x.length, place.frame); back >= 0; --back) {
      const float *row = x.at(place, place.frame - back), *tap = taps[x.length - back];
      each_vector(out.width,
                  [&](Span s) { s.write(sums, mul_add(s.read(row), s.read(tap), s.read(sums))); });
    }
  });
  parallel_rows(call, out.rows, out.width, [&](int r) { x.remember(runs.place(r)); });
}

}  // namespace
