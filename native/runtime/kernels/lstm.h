// LSTM cells, with the gates in PyTorch's order: input, forget, cell, output.
#pragma once

#include "functions.h"
#include "matmul.h"

namespace {

// `cell` may be `old`.
inline void lstm_step(const float* gates, const float* old, float* hidden, float* cell, int width) {
  each_vector(width, [&](Span s) {
    const auto gate = [&](int index) { return s.read(gates + index * width); };
    const F32 kept = mul_add(sigmoid(gate(1)), s.read(old), sigmoid(gate(0)) * tanh(gate(2)));
    s.write(cell, kept);
    s.write(hidden, sigmoid(gate(3)) * tanh(kept));
  });
}

// (hidden, cell, gates, old cell)
inline void lstm(const Call& call) {
  const View<float> hidden = call.buffers[0], cell = call.buffers[1], gates = call.buffers[2],
                    old = call.buffers[3];
  parallel_rows(call, gates.rows, gates.width,
                [&](int r) { lstm_step(gates[r], old[r], hidden[r], cell[r], cell.width); });
}

// (out, gates, matrix, state). Rows are sequential, and a step is too short for threads.
inline void lstm_rows(const Call& call) {
  using Format = Floats<uint16_t>;
  const View<float> out = call.buffers[0], gates = call.buffers[1], state = call.buffers[3];
  stapes::reserve_scratch(call.pool, round_up(gates.width, Format::kPanel) * sizeof(float));
  float* sums = reinterpret_cast<float*>(stapes::scratch(call.pool, 0));
  const Operand<Format> hidden{state[0], 0, 1, state.width, nullptr};
  for (int r = 0; r < gates.rows; ++r) {
    hidden.multiply(call.buffers[2].data, 0, gates.width, sums, 0);
    each_vector(gates.width, [&](Span s) { s.write(sums, s.read(sums) + s.read(gates[r])); });
    lstm_step(sums, state[1], state[0], state[1], state.width);
    memcpy(out[r], state[0], state.width * sizeof(float));
  }
}

}  // namespace
