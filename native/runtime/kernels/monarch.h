// The Monarch MLP of Whistle and Needle: three Kronecker products with permutations between them,
// in place of two wide matrices. A row goes through all of it at once, in the L1 cache. Bound by
// the multiply instruction.
#pragma once

#include "functions.h"
#include "product.h"

namespace {

// (out, x, gain, diagonals, left, right, probes, shifts, permutations), real scale.
inline void monarch(const Call& call) {
  const View<float> out = call.buffers[0], x = call.buffers[1], gain = call.buffers[2],
                    diagonals = call.buffers[3], left = call.buffers[4], right = call.buffers[5],
                    probes = call.buffers[6], shifts = call.buffers[7];
  const View<int32_t> permutations = call.buffers[8];
  const int a = left.width, b = right.width, n = a * b;
  stapes::reserve_scratch(call.pool, (size_t{3} * n + probes.rows) * sizeof(float));
  parallel(call, x.rows, [&](int r, int thread) {
    float* z = reinterpret_cast<float*>(stapes::scratch(call.pool, thread));
    float *half = z + n, *mixed = half + n, *probe_weights = mixed + n;
    const size_t stride = b;  // z, half and mixed are each seen as an [a, b] matrix
    const auto kronecker = [&](int stage) {
      Product<>{{z, stride}, {right[stage * b], stride}, {half, stride}, a, b, b}.run();
      Product<>{{left[stage * a], size_t(a)}, {half, stride}, {mixed, stride}, a, a, b}.run();
      if (stage == 2) return;
      const int32_t* order = permutations[stage];
      each_vector(n, [&](Span s) {
        if (s.lanes == kLanes) return store(z + s.start, gather(mixed, load_bits(order + s.start)));
        for (int i = s.start; i < n; ++i) z[i] = mixed[order[i]];
      });
    };

    const F32 factor = splat(inverse_rms(x[r], x.width));
    each_vector(x.width, [&](Span s) { s.write(z, s.read(x[r]) * factor * s.read(gain[0])); });
    for (int k = 0; k < probes.rows; ++k) probe_weights[k] = inner_product(z, probes[k], x.width);
    const F32 normalizer = splat(1 / exponentiate(probe_weights, probes.rows, 1));
    memset(z + x.width, 0, (n - x.width) * sizeof(float));
    each_vector(n, [&](Span s) { s.write(z, s.read(z) * s.read(diagonals[0])); });
    kronecker(0);
    each_vector(n, [&](Span s) {
      F32 shift = splat(0);
      for (int k = 0; k < shifts.rows; ++k)
        shift = mul_add(splat(probe_weights[k]), s.read(shifts[k]), shift);
      const F32 slope = mul_add(shift, normalizer, splat(1)) * s.read(diagonals[1]);
      const F32 y = mul_add(slope, s.read(z), s.read(diagonals[2]));
      s.write(z, y * sigmoid(y));
    });
    kronecker(1);
    each_vector(n, [&](Span s) { s.write(z, s.read(z) * s.read(diagonals[3])); });
    kronecker(2);
    each_vector(x.width, [&](Span s) {
      s.write(out[r],
              mul_add(s.read(mixed) * s.read(diagonals[4]), splat(call.real), s.read(x[r])));
    });
  });
}

}  // namespace
