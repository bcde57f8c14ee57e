// Reductions and transposes of several vectors at once, made of the SIMD layer's few shuffles.
//
// Reducing kLanes vectors together, as a tree, leaves each one's maximum or sum in a lane of its
// own, for a third of the instructions of reducing them one by one.
#pragma once

#include "common.h"

namespace {

struct Add {
  STAPES_INLINE F32 operator()(F32 a, F32 b) const { return a + b; }
};
struct AddBits {
  STAPES_INLINE F32 operator()(F32 a, F32 b) const { return as_float(as_bits(a) + as_bits(b)); }
};
struct Max {
  STAPES_INLINE F32 operator()(F32 a, F32 b) const { return max(a, b); }
};

// Quad q of the result combines the quads of vectors[4 * q], lane by lane.
template <class Op, int Quads = kLanes / 4, class Vector>
STAPES_INLINE Vector fold_quads(const Vector* vectors) {
  if constexpr (Quads == 1) {
    return vectors[0];
  } else {
    const Vector a = fold_quads<Op, Quads / 2>(vectors),
                 b = fold_quads<Op, Quads / 2>(vectors + 2 * Quads);
    return Op{}(even_quads(a, b), odd_quads(a, b));
  }
}

// Lane b combines the lanes of vectors[b] that are in the first half (see tiles/x86.h), or the
// second.
struct Halves {
  F32 first, second;
};

template <class Op>
STAPES_INLINE Halves fold_halves(const F32* vectors) {
  F32 pairs[2];
  STAPES_UNROLL
  for (int i = 0; i < 2; ++i) {
    const F32 a = fold_quads<Op>(vectors + 2 * i), b = fold_quads<Op>(vectors + 2 * i + 1);
    pairs[i] = Op{}(evens(a, b), odds(a, b));
  }
  return {evens(pairs[0], pairs[1]), odds(pairs[0], pairs[1])};
}

template <class Op>
STAPES_INLINE F32 fold(const F32* vectors) {
  const Halves halves = fold_halves<Op>(vectors);
  return Op{}(halves.first, halves.second);
}

// Transposes `Count` vectors that are `Stride` apart, where `split` parts a pair into its even and
// its odd elements.
template <int Count, int Stride, class Split>
STAPES_INLINE void unshuffle(F32* v, Split split) {
  STAPES_UNROLL
  for (int round = 1; round < Count; round *= 2) {
    F32 next[Count];
    STAPES_UNROLL
    for (int i = 0; i < Count / 2; ++i)
      split(v[2 * i * Stride], v[(2 * i + 1) * Stride], next[i], next[Count / 2 + i]);
    STAPES_UNROLL
    for (int i = 0; i < Count; ++i) v[i * Stride] = next[i];
  }
}

// Exchanges lane i of vector j with lane j of vector i.
template <class Vector>
STAPES_INLINE void transpose_vectors(Vector* v) {
  STAPES_UNROLL
  for (int i = 0; i < kLanes; i += 4) {
    unshuffle<4, 1>(v + i, [](F32 a, F32 b, F32& even, F32& odd) {
      even = evens(a, b);
      odd = odds(a, b);
    });
  }
  if constexpr (sizeof(Vector) > 16) {
    STAPES_UNROLL
    for (int i = 0; i < 4; ++i) {
      unshuffle<kLanes / 4, 4>(v + i, [](Vector a, Vector b, F32& even, F32& odd) {
        even = even_quads(a, b);
        odd = odd_quads(a, b);
      });
    }
  }
}

}  // namespace
