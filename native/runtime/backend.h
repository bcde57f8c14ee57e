// The interface between the runtime and a back end, which is the kernels for one instruction set.
//
// The kernels are compiled once per instruction set. An inline function shared with them could be
// emitted with AVX-512 and then chosen by the linker for every caller, so this header holds
// declarations and plain data only, and the kernels use no standard templates that emit code.
#pragma once

#include "stapes_engine.h"

namespace stapes {

class Pool;

// Runs task(closure, index, thread) for each index below `count`, and returns when all are done.
using Task = void (*)(void* closure, int index, int thread);
void run_tasks(Pool& pool, int count, Task task, void* closure);

int threads(const Pool& pool);

// Gives each thread at least `bytes` of scratch.
void reserve_scratch(Pool& pool, size_t bytes);
char* scratch(Pool& pool, int thread);

// Returns at least `bytes` of other scratch, for all threads together.
char* shared_scratch(Pool& pool, size_t bytes);

// Thrown by an op, before it starts its kernel, when an index input points outside its buffer.
struct BadIndex {};

// An instruction with its buffers looked up. An absent buffer has a null `data`.
struct Call {
  Pool& pool;
  stapes_buffer buffers[10];
  const int32_t* ints;
  float real;
};

struct Op {
  const char* name;
  void (*run)(const Call& call);
};

struct Ops {
  const Op* list;
  int count;
};

struct Backend {
  Ops matrix_ops;
  const Ops& float_ops;
  size_t (*packed_size)(int type, int rows, int width);
  size_t (*kv_size)(int type, int rows, int key_size, int value_size);
};

extern const Backend amx, avx512vnni, avx512, avxvnni, avx2, i8mm, neon, armv8, relaxed, simd128,
    portable;

namespace floats {
extern const Ops avx512, avx2, armv8, relaxed, simd128, portable;
}

// The ops of beam search, transducer decoding and alignment use no SIMD, so they are compiled once.
extern const Op search_ops[3];

}  // namespace stapes
