// Everything that the engine asks of the operating system and of the CPU's identity.
#pragma once

namespace stapes {

struct CpuFeatures {
  bool avx2 = false;  // with FMA and F16C
  bool avx512 = false;  // F, DQ, BW and VL
  bool avx512vnni = false;
  bool neon_dot = false;
};

CpuFeatures cpu_features();
int usable_cpus();

// Tells the CPU that this thread is waiting in a loop.
void spin_pause();

}  // namespace stapes
