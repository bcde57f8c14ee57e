// Loops that measure peak int8 throughput and memory bandwidth, for `stapes bench`. Each row of
// `out` is one task.
#pragma once

#include "matmul.h"

namespace {

// (out, bytes), ints (repeats): nothing but the tile's multiplications, on operands in the L1
// cache. `bytes` is one row of 16 KiB. Each task writes how many multiply-accumulates it did.
inline void probe_dot(const Call& call) {
  const View<float> out = call.buffers[0];
  const auto& w = *static_cast<const Q8::Group*>(call.buffers[1].data);
  const auto* x = reinterpret_cast<const Code*>(&w + 1);
  parallel(call, out.rows, [&](int task, int) {
    const int repeats = call.ints[0];
    I32 all = splat_int(0);
#if defined(STAPES_AMX)
    const Multiplier configured;
    Multiplier::clear();
    for (int repeat = 0; repeat < repeats; ++repeat) Multiplier::add(w.codes[0], x, true);
#else
    const int32_t starts[kTileRows] = {};
    Tile<kTileRows> tile(starts);
    for (int repeat = 0; repeat < repeats; ++repeat)
      tile.add(Q8::Reader(w, repeat % 2), x + repeat % 2 * kTileRows * kBlock);
    STAPES_UNROLL
    for (int t = 0; t < kTileRows * kIntVectors; ++t)
      all = all | tile.sum(t / kIntVectors, t % kIntVectors);
#endif
    out[task][0] = float(repeats) * kTileRows * kIntPanel * kTileDepth;
    out[task][1] = reduce_sum(to_float(all));  // so that the work cannot be optimised away
  });
}

// (out, x): reads a row of x as the matrix products read their weights. Rows are whole KiB.
inline void probe_read(const Call& call) {
  const View<float> out = call.buffers[0], x = call.buffers[1];
  parallel(call, x.rows, [&](int r, int) {
    I32 all = splat_int(0);
    for (const float* p = x[r]; p < x[r + 1]; p += 256) {
      prefetch_bytes(p, kPrefetchBytes, 1024);
      for (int i = 0; i < 256; i += kLanes) all = all | load_bits(p + i);
    }
    *out[r] = reduce_sum(to_float(all));
  });
}

}  // namespace
