// The embedding lookup, which dequantises single rows of a packed matrix.
#pragma once

#include "dispatch.h"

namespace {

STAPES_INLINE float lane_of(F32 vector, int lane) {
  float lanes[kLanes];
  store(lanes, vector);
  return lanes[lane];
}

// Four weights as signed bytes. Raising the offset to 128 carries into no other byte.
constexpr uint32_t without_offset(uint32_t codes) {
  return kByteOffset ? (codes + 0x01010101u * (128 - kByteOffset)) ^ 0x80808080 : codes;
}

// Writes the weights of one output as floats.
template <class Format>
void read_row(const stapes_buffer& matrix, int row, float* out) {
  const auto* group = panel_at<Format>(matrix.data, row, matrix.width);
  const int v = row % Format::kPanel / kLanes, lane = row % kLanes;
  for (int first = 0; first < matrix.width; first += Format::kDepth, ++group) {
    if constexpr (Format::kInteger) {
      const int inputs = min(Format::kDepth, matrix.width - first);
      const int depth = kRotated<Format> ? kRotation : inputs;
      const F32 scale = splat(lane_of(Format::scale(*group, v), lane));
      float values[Format::kDepth];
      for (int b = 0; b < ceil_div(depth, kBlock); ++b) {
        const typename Format::Reader w(*group, b);
        uint32_t steps[kSteps][kLanes], own[kSteps];
        for (int s = 0; s < kSteps; ++s) store_bits(steps[s], read_step(w, s, v));
        for (int s = 0; s < kSteps; ++s) own[s] = without_offset(steps[s][lane]);
        for (int i = 0; i < kBlock; i += kLanes)
          store(values + b * kBlock + i, load(reinterpret_cast<int8_t*>(own) + i) * scale);
      }
      if constexpr (kRotated<Format>) rotate(values, values);
      memcpy(out + first, values, inputs * sizeof(float));
    } else {
      out[first] = lane_of(load(group->values + v * kLanes), lane);
    }
  }
}

// (out, matrix, ids, residual?), ints (whether an id of -1 gives zeros)
inline void lookup(const Call& call) {
  const stapes_buffer& matrix = call.buffers[1];
  const View<int32_t> ids = call.buffers[2];
  const int count = ids.rows * ids.width;
  for (int i = 0; i < count; ++i) {
    if (!call.ints[0] || ids.data[i] != -1) check_index(ids.data[i], matrix.rows);
  }
  parallel_rows(call, count, 8 * matrix.width, [&](int i) {
    float* row = View<float>(call.buffers[0]).data + size_t(i) * matrix.width;
    if (ids.data[i] < 0) {
      memset(row, 0, matrix.width * sizeof(float));
    } else {
      with_format(matrix.type,
                  [&](auto format) { read_row<decltype(format)>(matrix, ids.data[i], row); });
    }
    if (const float* residual = View<float>(call.buffers[3]).data) {
      residual += size_t(i) * matrix.width;
      each_vector(matrix.width, [&](Span s) { s.write(row, s.read(row) + s.read(residual)); });
    }
  });
}

}  // namespace
