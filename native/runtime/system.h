// Wrappers around the operating system and the detection of CPU features.
#pragma once

#include <cstdint>
#include <cstdio>

namespace stapes {

#if defined(__wasi__) && !defined(__wasm_atomics__)
#define STAPES_NO_THREADS
constexpr bool kHasThreads = false;
#else
constexpr bool kHasThreads = true;
#endif

struct CpuFeatures {
  bool avx2 = false;  // with FMA and F16C
  bool avxvnni = false;
  bool avx512 = false;  // F, DQ, BW and VL
  bool avx512vnni = false;
  bool amx = false;  // its int8 tiles, which this process has been allowed to use
  bool neon_dot = false;
  bool i8mm = false;
};

CpuFeatures cpu_features();
int usable_cpus();

// Opens `file`, which the caller closes, and returns its size, or -1 with errno set. The path is
// UTF-8 on Windows too.
int64_t open_to_read(const char* path, std::FILE*& file);

// Asks for huge pages, which speed up memory that is read from end to end many times, as weights
// are.
void prefer_huge_pages(void* start, size_t bytes);

// Tells the CPU that this thread is waiting in a loop.
void spin_pause();

}  // namespace stapes
