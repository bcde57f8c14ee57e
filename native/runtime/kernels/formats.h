// The layouts of packed weights: one struct for each of F32 and F16, Q8_0 and the K-quants.
//
// A matrix is a run of panels. A panel interleaves kPanel outputs, so that each vector lane owns
// one output and no horizontal sum is needed. It is a run of Groups, each of kDepth inputs. Outputs
// and inputs past the matrix's edge are zero. Packed formats keep the size they have in the file,
// to within an eighth of a bit a weight.
//
// A file has a scale for every 16 or 32 weights, and applying those would take a third of a
// product's time. Packing rounds them to int8 with one scale for a whole group instead. Formats of
// fewer bits expand to that as they are read, so one kernel multiplies them all. An integer format
// has scale(group, v), and a Reader of one block that is a tile's `w`.
#pragma once

#include "../simd/tiles/tiles.h"
#include "common.h"

namespace {

constexpr int kGroup = 256;  // the most inputs that share a scale

template <class Element>
struct Floats {
  static constexpr bool kInteger = false;
  static constexpr int kPanel = kFloatVectors * kLanes, kDepth = 1;
  struct Group {
    Element values[kPanel];
  };
};

// A panel's last group ends where its inputs do.
struct Q8 {
  static constexpr bool kInteger = true;
  static constexpr int kPanel = kIntPanel, kDepth = kGroup;
  struct Group {
    float scale[kPanel];
    uint32_t codes[kDepth / kBlock][kSteps][kPanel];
  };

  static STAPES_INLINE F32 scale(const Group& group, int v) {
    return load(group.scale + v * kLanes);
  }

  struct Reader {
    static constexpr bool kIsArranged = true;
    STAPES_INLINE Reader(const Group& group, size_t block) : codes(group.codes[block]) {}
    STAPES_INLINE I32 operator()(int s, int v) const { return load_bits(codes[s] + v * kLanes); }

    const uint32_t (*codes)[kPanel];
  };

  // Stores step(s) as vector v of each step of a block.
  template <class Step>
  static STAPES_INLINE void write(Group& group, int block, int v, Step step) {
    STAPES_UNROLL
    for (int s = 0; s < kSteps; s += 2) {
      I32 first = step(s), second = step(s + 1);
      Layout::arrange(first, second);
      store_bits(group.codes[block][s] + v * kLanes, first);
      store_bits(group.codes[block][s + 1] + v * kLanes, second);
    }
  }
};

// Vector v of a step, with an output in each lane.
template <class Reader>
STAPES_INLINE I32 read_step(const Reader& w, int s, int v) {
  if constexpr (!Reader::kIsArranged || !Layout::kRearranges) return w(s, v);
  I32 first = w(s / 2 * 2, v), second = w(s / 2 * 2 + 1, v);
  Layout::restore(first, second);
  return s % 2 ? second : first;
}

// Byte `index` of each lane, as a signed number once `offset` is taken off.
STAPES_INLINE F32 byte_of(I32 codes, int index, int offset = 0) {
  return to_float(((codes << (24 - 8 * index)) + splat_int(int32_t(-uint32_t(offset) << 24))) >>
                  24);
}

// The K-quants. Each block of Q4_K and Q5_K has a step and a centre, and each half of a block of
// Q6_K has a step: a weight's int8 code is (its own code - kMiddle) * step + centre.
template <int Bits>
struct KQuant {
  static constexpr bool kInteger = true, kHasCentre = Bits < 6;
  static constexpr int kPanel = kIntPanel, kDepth = kGroup, kMiddle = 1 << (Bits - 1);

  // A step has this many bits after the point. Whole steps would expand in half the instructions,
  // but add half a point to the word error rate of whisper-base in Q4_K_M.
  static constexpr int kFractionBits = Bits - 1;

  // Each byte of plane p < 4 holds the low nibbles of steps 2p and 2p + 1.
  // The bits above those follow, step after step, in the planes from 4 on.
  static constexpr int kHighBits = Bits - 4;
  static constexpr int high_plane(int step) { return 4 + step * kHighBits / 8; }
  static constexpr int high_shift(int step) { return step * kHighBits % 8; }
  static constexpr uint32_t kLowMask = 0x0F0F0F0F, kHighMask = 0x01010101u * ((1 << kHighBits) - 1);

  struct Block {
    uint32_t planes[Bits][kPanel];
    int8_t factors[2][kPanel];  // the step and the centre, or two steps
  };
  struct Group {
    float scale[kPanel];
    Block blocks[kDepth / kBlock];
  };

  static STAPES_INLINE I32 own_codes(const Block& block, int s, int lane) {
    const I32 low = (load_bits(&block.planes[s / 2][lane]) >> (s % 2 * 4)) & splat_int(kLowMask);
    if constexpr (kHighBits == 0) {
      return low;
    } else {
      const I32 plane = load_bits(&block.planes[high_plane(s)][lane]);
      const int shift = high_shift(s) - 4;
      return low | ((shift > 0 ? plane >> shift : plane << -shift) & splat_int(kHighMask << 4));
    }
  }

  // own code * slope + base, in 16-bit words whose high byte is the int8 code.
  struct Line {
    Line() = default;
    STAPES_INLINE Line(F32 step, F32 centre) {
      const auto in_both_words = [](F32 x) {
        return (to_nearest(x) & splat_int(0xFFFF)) | to_nearest(x) << 16;
      };
      constexpr float kPerStep = 1.0f / (1 << kFractionBits);
      const F32 lowest = mul_add(step, splat(-kMiddle * kPerStep), centre);
      slope = in_both_words(step * splat(256 * kPerStep));
      base = in_both_words(mul_add(lowest, splat(256), splat(kUnsigned * 256 + 128)));
    }

    STAPES_INLINE I32 operator()(I32 own) const {
      const I32 low = splat_int(0x00FF00FF), high = splat_int(int32_t(0xFF00FF00));
      const I32 codes = (mul_add_words(own & low, slope, base) >> 8 & low) |
                        (mul_add_words(own >> 8 & low, slope, base) & high);
      return kByteOffset ? codes : codes ^ splat_int(int32_t(0x80808080));
    }

    static constexpr int kUnsigned = kByteOffset ? kByteOffset : 128;  // so that no byte borrows
    I32 slope, base;
  };

  static STAPES_INLINE F32 scale(const Group& group, int v) {
    return load(group.scale + v * kLanes);
  }

  struct Reader {
    static constexpr bool kIsArranged = false;
    STAPES_INLINE Reader(const Group& group, size_t index) : block(group.blocks[index]) {
      STAPES_UNROLL
      for (int v = 0; v < kIntVectors; ++v) {
        const F32 first = load(block.factors[0] + v * kLanes);
        const F32 second = load(block.factors[1] + v * kLanes);
        early[v] = Line(first, kHasCentre ? second : splat(0));
        late[v] = kHasCentre ? early[v] : Line(second, splat(0));
      }
    }
    STAPES_INLINE I32 operator()(int s, int v) const {
      return (s < kSteps / 2 ? early[v] : late[v])(own_codes(block, s, v * kLanes));
    }

    const Block& block;
    Line early[kIntVectors], late[kIntVectors];
  };
};

template <class Format>
constexpr bool kExpands = Format::kInteger;
template <>
constexpr bool kExpands<Q8> = false;

template <class Format>
STAPES_SHARED void expand(const typename Format::Group& group, Q8::Group& out, Prefetcher& shared) {
  Prefetcher ahead = shared;
  for (int v = 0; v < kIntVectors; ++v) store(out.scale + v * kLanes, Format::scale(group, v));
  STAPES_LOOP
  for (int b = 0; b < Format::kDepth / kBlock; ++b) {
    ahead.advance();
    const typename Format::Reader w(group, b);
    STAPES_UNROLL
    for (int v = 0; v < kIntVectors; ++v) Q8::write(out, b, v, [&](int s) { return w(s, v); });
  }
  shared = ahead;
}

template <class Format>
constexpr int groups_in(int width) {
  return ceil_div(width, Format::kDepth);
}

template <class Format>
constexpr size_t panel_bytes(int width) {
  const size_t groups = groups_in<Format>(width);
  const bool is_cut = Format::kInteger && !kExpands<Format>;
  const size_t unused = is_cut ? groups * kGroup - round_up(width, kTileDepth) : 0;
  return groups * sizeof(typename Format::Group) - unused * Format::kPanel;
}

template <class Format>
constexpr size_t matrix_bytes(int rows, int width) {
  return whole_lines(ceil_div(rows, Format::kPanel) * panel_bytes<Format>(width));
}

// The panel whose first output is `row`.
template <class Format>
typename Format::Group* panel_at(void* matrix, int row, int width) {
  char* panel = static_cast<char*>(matrix) + row / Format::kPanel * panel_bytes<Format>(width);
  return reinterpret_cast<typename Format::Group*>(panel);
}

}  // namespace
