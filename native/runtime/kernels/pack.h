// Packs the rows of a GGUF tensor into the panels of formats.h.
#pragma once

#include "dispatch.h"
#include "encode.h"

namespace {

inline F32 splat_half(const void* half) {
  uint16_t halves[kLanes];
  memcpy(halves, half, sizeof *halves);
  for (uint16_t& copy : halves) copy = halves[0];
  return load(halves);
}

// A block of Q8_0, as GGUF stores it.
struct StoredQ8 {
  F32 read(int first) const { return load(codes + first) * splat_half(scale); }

  uint8_t scale[2];
  int8_t codes[kBlock];
};

// As many half-precision weights, to be packed like it.
struct StoredHalves {
  F32 read(int first) const {
    uint16_t halves[kLanes];
    memcpy(halves, bytes + 2 * first, sizeof halves);
    return load(halves);
  }

  uint8_t bytes[2 * kBlock];
};

template <class Block>
void pack_blocks(Q8::Group* panel, const Block* source, int outputs, int width) {
  const size_t blocks = width / kBlock;
  encode_rows<Q8>(panel, outputs, width, [&](int row, Span s) {
    const Block* block = source + row * blocks + unsigned(s.start) / kBlock;
    // The next panel's rows, since the hardware cannot follow so many short reads.
    prefetch_bytes(block, blocks * Q8::kPanel * sizeof *block, 1);
    return block->read(unsigned(s.start) % kBlock);
  });
}

template <class Group>
void pack_floats(Group* panel, const char* source, int outputs, int width) {
  constexpr size_t kSize = sizeof *panel->values;
  if (outputs < Floats<float>::kPanel) memset(panel, 0, width * sizeof *panel);
  for (int first = 0; first < width; first += kBlock) {  // whole cache lines of a row
    for (int lane = 0; lane < outputs; ++lane) {
      const char* row = source + size_t(lane) * width * kSize;
      prefetch_bytes(row + first * kSize, width * sizeof *panel, kBlock * kSize);
      for (int i = first; i < min(first + kBlock, width); ++i)
        memcpy(&panel[i].values[lane], row + i * kSize, kSize);
    }
  }
}

template <int Bits>
void place_codes(typename KQuant<Bits>::Block& block, int lane, const uint8_t (&codes)[kBlock]) {
  using Format = KQuant<Bits>;
  uint32_t steps[kSteps], planes[Bits] = {};
  memcpy(steps, codes, sizeof steps);
  STAPES_UNROLL
  for (int s = 0; s < kSteps; ++s) {
    planes[s / 2] |= (steps[s] & Format::kLowMask) << (s % 2 * 4);
    if constexpr (Format::kHighBits > 0) {
      planes[Format::high_plane(s)] |= (steps[s] >> 4 & Format::kHighMask) << Format::high_shift(s);
    }
  }
  for (int p = 0; p < Bits; ++p) block.planes[p][lane] = planes[p];
}

// A group of one output of a K-quant, as GGUF stores it. place() copies it into a lane, with the
// file's own factors, and leaves the two that scale those in `outer`.
template <int Bits>
struct StoredK {
  void place(typename KQuant<Bits>::Group& group, uint16_t (*outer)[kIntPanel], int lane) const {
    for (int k = 0; k < 2; ++k) memcpy(&outer[k][lane], factors[k], 2);
    const uint8_t *fifth_bits = bits, *nibbles = bits + (Bits - 4) * kBlock;
    for (int b = 0; b < 8; ++b) {
      for (int k = 0; k < 2; ++k) {  // the scale, then the minimum: 6 bits each
        const int first_four = scales[4 * k + b % 4];  // its top 2 bits belong to the last four
        const int last_four = ((scales[8 + b % 4] >> (4 * k)) & 15) | ((first_four >> 6) << 4);
        group.blocks[b].factors[k][lane] = int8_t(b < 4 ? first_four & 63 : last_four);
      }
      uint8_t codes[kBlock];
      for (int i = 0; i < kBlock; ++i) {
        codes[i] = (nibbles[b / 2 * kBlock + i] >> (b % 2 * 4)) & 15;
        if constexpr (Bits == 5) codes[i] |= ((fifth_bits[i] >> b) & 1) << 4;
      }
      place_codes<Bits>(group.blocks[b], lane, codes);
    }
  }

  uint8_t factors[2][2], scales[12], bits[Bits * kBlock];
};

template <>
struct StoredK<6> {
  void place(KQuant<6>::Group& group, uint16_t (*outer)[kIntPanel], int lane) const {
    for (int k = 0; k < 2; ++k) memcpy(&outer[k][lane], factor, sizeof factor);
    for (int b = 0; b < 8; ++b) {
      for (int k = 0; k < 2; ++k) group.blocks[b].factors[k][lane] = scales[b][k];
      uint8_t codes[kBlock];
      for (int i = 0; i < kBlock; ++i) {
        const int nibble = (low[b / 4][b % 2][i] >> (b % 4 / 2 * 4)) & 15;
        codes[i] = uint8_t(nibble | ((high[b / 4][i] >> (b % 4 * 2)) & 3) << 4);
      }
      place_codes<6>(group.blocks[b], lane, codes);
    }
  }

  uint8_t low[2][2][kBlock], high[2][kBlock];
  int8_t scales[8][2];
  uint8_t factor[2];
};

inline void store_rounded(int8_t* p, F32 values) {
  int32_t whole[kLanes];
  store_bits(whole, to_nearest(values));
  for (int i = 0; i < kLanes; ++i) p[i] = int8_t(whole[i]);
}

// Replaces the file's factors of one vector of outputs by a scale and the steps that expand to
// int8.
template <int Bits>
void fit_factors(typename KQuant<Bits>::Group& group, int lane, F32 outer, F32 outer_minimum) {
  using Format = KQuant<Bits>;
  constexpr int kBlocks = kGroup / kBlock;
  constexpr float kPerStep = 1 << Format::kFractionBits;
  F32 factors[kBlocks][2], values[kGroup], steepest = splat(0);
  for (int b = 0; b < kBlocks; ++b) {
    const auto& block = group.blocks[b];
    F32& step = factors[b][0] = outer * load(block.factors[0] + lane);
    F32& second = factors[b][1] = outer_minimum * load(block.factors[1] + lane);
    if constexpr (Format::kHasCentre) second = step * splat(Format::kMiddle) - second;
    steepest = max(steepest, max(abs(step) * splat(kPerStep),
                                 abs(second) * splat(Format::kHasCentre ? 1 : kPerStep)));
    STAPES_UNROLL
    for (int s = 0; s < kSteps; ++s) {
      const I32 codes = Format::own_codes(block, s, lane);
      for (int i = 0; i < 4; ++i) {
        const F32 own = byte_of(codes, i, Format::kMiddle);
        values[b * kBlock + 4 * s + i] =
            Format::kHasCentre ? mul_add(own, step, second) : own * factors[b][2 * s / kSteps];
      }
    }
  }
  // Rounding the step, the centre and the result each add to a code's error.
  constexpr float kError = 0.5f * Format::kMiddle / kPerStep + (Format::kHasCentre ? 1 : 0.5f);
  const F32 scale = max(find_scale(values, kGroup, kError + 0.01f), steepest * splat(1.0f / 127));
  store(group.scale + lane, mul_add(outer + outer_minimum, splat(0), scale));  // keeps a NaN
  for (int b = 0; b < kBlocks; ++b) {
    for (int k = 0; k < 2; ++k) {
      const F32 unit = splat(k == 1 && Format::kHasCentre ? 1 : kPerStep);
      store_rounded(group.blocks[b].factors[k] + lane, factors[b][k] * unit / scale);
    }
  }
}

template <int Bits>
void pack_k(typename KQuant<Bits>::Group* panel, const StoredK<Bits>* source, int outputs,
            int width) {
  const size_t groups = width / kGroup;
  if (outputs < kIntPanel) memset(panel, 0, groups * sizeof *panel);
  for (size_t g = 0; g < groups; ++g) {
    prefetch_bytes(source, (groups + g) * kIntPanel * sizeof *source, kIntPanel * sizeof *source);
    uint16_t outer[2][kIntPanel] = {};
    for (int lane = 0; lane < outputs; ++lane)
      source[lane * groups + g].place(panel[g], outer, lane);
    for (int lane = 0; lane < kIntPanel; lane += kLanes)
      fit_factors<Bits>(panel[g], lane, load(outer[0] + lane), load(outer[1] + lane));
  }
}

// Calls pack_panel for each panel. A row of `stored` is a Source for every `Inputs` inputs.
template <class Format, int Inputs, class Source>
void pack_panels(const Call& call,
                 void (*pack_panel)(typename Format::Group*, const Source*, int, int),
                 size_t sources = 1) {
  const stapes_buffer &packed = call.buffers[0], &stored = call.buffers[1];
  parallel(call, ceil_div(stored.rows, Format::kPanel), [&](int index, int) {
    const int first = index * Format::kPanel;
    pack_panel(panel_at<Format>(packed.data, first, stored.width),
               static_cast<const Source*>(stored.data) + first * sources * (stored.width / Inputs),
               min(Format::kPanel, stored.rows - first), stored.width);
  });
}

// (packed, stored). Both have the same type, or else F16 weights are quantised to Q8_0.
inline void pack(const Call& call) {
  if (call.buffers[0].type != call.buffers[1].type)
    return pack_panels<Q8, kBlock>(call, pack_blocks<StoredHalves>);
  switch (call.buffers[1].type) {
    case STAPES_Q8_0:
      return pack_panels<Q8, kBlock>(call, pack_blocks<StoredQ8>);
    case STAPES_Q4_K:
      return pack_panels<KQuant<4>, kGroup>(call, pack_k<4>);
    case STAPES_Q5_K:
      return pack_panels<KQuant<5>, kGroup>(call, pack_k<5>);
    case STAPES_Q6_K:
      return pack_panels<KQuant<6>, kGroup>(call, pack_k<6>);
    case STAPES_CQ2:
      return pack_coded<2>(call);
    case STAPES_CQ4:
      return pack_coded<4>(call);
    case STAPES_F16:
      return pack_panels<Floats<uint16_t>, 1>(call, pack_floats<Floats<uint16_t>::Group>, 2);
    default:
      return pack_panels<Floats<float>, 1>(call, pack_floats<Floats<float>::Group>, 4);
  }
}

}  // namespace
