// Products of small float matrices in place, with no packing. Each output is summed in the order of
// its inputs. Bound by the multiply instruction, while b stays in the L1 or L2 cache.
#pragma once

#include "common.h"

namespace {

// A row-major matrix whose rows are `stride` elements apart.
template <class Element = float>
struct Strided {
  Element* operator[](size_t row) const { return data + row * stride; }

  Element* data;
  size_t stride;
};

// c[rows, columns] = a[rows, depth] * b[depth, columns], added to c if `accumulate`. The elements
// of b are floats, or halves.
template <class Element = float>
struct Product {
  Strided<> a;
  Strided<Element> b;
  Strided<> c;
  int rows, depth, columns;
  size_t ahead = 0;  // if not 0, how many elements past each row of b to prefetch
  bool accumulate = false;

  void run() const {
    int left = 0;
    for (; left + kFloatVectors * kLanes <= columns; left += kFloatVectors * kLanes)
      strip<kFloatRows, kFloatVectors>({left, kLanes});
    if constexpr (kFloatVectors > 2) {
      for (; left + 2 * kLanes <= columns; left += 2 * kLanes) strip<8, 2>({left, kLanes});
    }
    each_vector(columns - left, [&](Span s) { strip<8, 1>({left + s.start, s.lanes}); });
  }

  // A last, short tile does its last row several times.
  template <int Rows, int Vectors>
  STAPES_INLINE void strip(Span s) const {
    for (int top = 0; top < rows; top += Rows) {
      const float* factors[Rows];
      float* targets[Rows];
      F32 sums[Rows * Vectors], line[Vectors];
      STAPES_UNROLL
      for (int r = 0; r < Rows; ++r) {
        factors[r] = pinned(a[min(top + r, rows - 1)]);
        targets[r] = c[min(top + r, rows - 1)];
      }
      STAPES_UNROLL
      for (int t = 0; t < Rows * Vectors; ++t)
        sums[t] = accumulate ? s.read(targets[t / Vectors] + t % Vectors * kLanes) : splat(0);
      for (size_t k = 0; k < size_t(depth); ++k) {
        STAPES_UNROLL
        for (int v = 0; v < Vectors; ++v) line[v] = s.read(b[k] + v * kLanes);
        STAPES_UNROLL
        for (int t = 0; t < Rows * Vectors; ++t)
          sums[t] = mul_add(splat(factors[t / Vectors][k]), line[t % Vectors], sums[t]);
        if (ahead)
          prefetch_bytes(b[k] + s.start, ahead * sizeof(Element),
                         Vectors * kLanes * sizeof(Element));
      }
      STAPES_UNROLL
      for (int t = 0; t < Rows * Vectors; ++t)
        s.write(targets[t / Vectors] + t % Vectors * kLanes, sums[t]);
    }
  }
};

}  // namespace
