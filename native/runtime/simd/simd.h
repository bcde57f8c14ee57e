// The SIMD layer that the kernels are written in. The header of each instruction set defines:
//
//   F32, I32        kLanes floats or 32-bit integers, with the helpers that portable.h spells out
//   kFloatVectors   vectors of outputs in a float tile of kFloatRows rows
//
// The int8 products have a layer of their own, in tiles/tiles.h.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(_MSC_VER) && !defined(__clang__)
#define STAPES_INLINE __forceinline
#define STAPES_SHARED inline __declspec(noinline)
#define STAPES_UNROLL
#define STAPES_LOOP
#elif defined(STAPES_QUICK_BUILD)  // under a sanitizer, each copy of a loop takes long to compile
#define STAPES_INLINE inline
#define STAPES_SHARED inline
#define STAPES_UNROLL
#define STAPES_LOOP
#else
#define STAPES_INLINE inline __attribute__((always_inline))
#define STAPES_SHARED inline __attribute__((noinline))  // one copy, which keeps the library small
#define STAPES_UNROLL _Pragma("GCC unroll 32")
#define STAPES_LOOP _Pragma("GCC unroll 1")
#endif

#if defined(STAPES_AMX) || defined(STAPES_AVX512VNNI) || defined(STAPES_AVX512)
#include "avx512.h"
#elif defined(STAPES_AVXVNNI) || defined(STAPES_AVX2)
#include "avx2.h"
#elif defined(STAPES_I8MM) || defined(STAPES_NEON) || defined(STAPES_ARMV8)
#include "neon.h"
#elif defined(STAPES_RELAXED) || defined(STAPES_SIMD128)
#include "simd128.h"
#else
#include "portable.h"
#endif

namespace {

// Keeps a value from being recomputed inside the loop that uses it, as Wasmtime would do.
template <class T>
STAPES_INLINE T pinned(T a) {
#if defined(__wasm__)
  volatile T stored = a;
  return stored;
#else
  return a;
#endif
}

}  // namespace
