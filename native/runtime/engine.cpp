// Implements stapes_engine.h: chooses a back end for the CPU and replays programs on it. No
// exception leaves this file.
#include <chrono>
#include <cstring>
#include <iterator>
#include <new>
#include <vector>

#include "backend.h"
#include "pool.h"
#include "system.h"

namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kTimeSlice{100};  // the length of one call of stapes_run

struct Isa {
  const char* name;
  const stapes::Backend* backend;
};

// The instruction sets that this CPU can run, fastest first. Past the last, the name is null.
Isa supported_isa(int index) {
  [[maybe_unused]] static const stapes::CpuFeatures cpu = stapes::cpu_features();
  const Isa known[] = {
#if defined(STAPES_WITH_AMX)
      {"amx", cpu.amx ? &stapes::amx : nullptr},
#endif
#if defined(STAPES_WITH_AVX512VNNI)
      {"avx512vnni", cpu.avx512vnni ? &stapes::avx512vnni : nullptr},
#endif
#if defined(STAPES_WITH_AVXVNNI)
      {"avxvnni", cpu.avxvnni ? &stapes::avxvnni : nullptr},
#endif
#if defined(STAPES_WITH_AVX512)
      {"avx512", cpu.avx512 ? &stapes::avx512 : nullptr},
#endif
#if defined(STAPES_WITH_AVX2)
      {"avx2", cpu.avx2 ? &stapes::avx2 : nullptr},
#endif
#if defined(STAPES_WITH_I8MM)
      {"i8mm", cpu.i8mm ? &stapes::i8mm : nullptr},
#endif
#if defined(STAPES_WITH_NEON)
      {"neon", cpu.neon_dot ? &stapes::neon : nullptr},
#endif
#if defined(STAPES_WITH_ARMV8)
      {"armv8", &stapes::armv8},
#endif
#if defined(STAPES_WITH_RELAXED)
      {"relaxed", &stapes::relaxed},
#endif
#if defined(STAPES_WITH_SIMD128)
      {"simd128", &stapes::simd128},
#endif
#if defined(STAPES_WITH_PORTABLE)
      {"portable", &stapes::portable},
#endif
  };
  for (const Isa& isa : known) {
    if (!isa.backend) continue;
    if (index-- == 0) return isa;
  }
  return {};
}

}  // namespace

void stapes::run_tasks(Pool& pool, int count, Task task, void* closure) {
  pool.run(count, task, closure);
}
int stapes::threads(const Pool& pool) { return pool.threads(); }
void stapes::reserve_scratch(Pool& pool, size_t bytes) { pool.reserve_scratch(bytes); }
char* stapes::scratch(Pool& pool, int thread) { return pool.scratch(thread); }
char* stapes::shared_scratch(Pool& pool, size_t bytes) { return pool.shared_scratch(bytes); }

struct stapes_engine {
  stapes_engine(const stapes::Backend& kernels, int threads) : backend(kernels), pool(threads) {
    const stapes::Ops search{stapes::search_ops, std::size(stapes::search_ops)};
    for (const stapes::Ops& table : {backend.matrix_ops, backend.float_ops, search})
      ops.insert(ops.end(), table.list, table.list + table.count);
  }

  void execute(const stapes_instruction& instruction, const stapes_buffer* buffers) {
    stapes::Call call{pool, {}, instruction.ints, instruction.real};
    for (size_t i = 0; i < std::size(call.buffers); ++i) {
      if (instruction.buffers[i] >= 0) call.buffers[i] = buffers[instruction.buffers[i]];
    }
    ops[instruction.op].run(call);
  }

  const stapes::Backend& backend;
  std::vector<stapes::Op> ops;
  stapes::Pool pool;
};

const char* stapes_isa_name(int32_t index) { return supported_isa(index).name; }

int32_t stapes_usable_cpus() { return stapes::usable_cpus(); }

stapes_engine* stapes_engine_new(const char* isa, int32_t threads) try {
  for (int index = 0; threads > 0 && supported_isa(index).name; ++index) {
    const Isa candidate = supported_isa(index);
    if (std::strcmp(candidate.name, isa) == 0)
      return new stapes_engine(*candidate.backend, threads);
  }
  return nullptr;
} catch (const std::exception&) {
  return nullptr;
}

void stapes_engine_free(stapes_engine* engine) { delete engine; }

int32_t stapes_op_code(const stapes_engine* engine, const char* name) {
  for (int code = 0; code < int(engine->ops.size()); ++code) {
    if (std::strcmp(engine->ops[code].name, name) == 0) return code;
  }
  return -1;
}

size_t stapes_packed_size(const stapes_engine* engine, int32_t type, int32_t rows, int32_t width) {
  return engine->backend.packed_size(type, rows, width);
}

size_t stapes_kv_size(const stapes_engine* engine, int32_t type, int32_t rows, int32_t key_size,
                      int32_t value_size) {
  return engine->backend.kv_size(type, rows, key_size, value_size);
}

stapes_status stapes_run(stapes_engine* engine, const stapes_instruction* instructions,
                         int32_t count, const stapes_buffer* buffers, int32_t* next,
                         double* seconds) try {
  const stapes::Pool::Turn turn(engine->pool);
  auto now = Clock::now();
  for (const auto deadline = now + kTimeSlice; *next < count && now < deadline; ++*next) {
    const auto start = now;
    engine->execute(instructions[*next], buffers);
    now = Clock::now();
    if (seconds) seconds[*next] += std::chrono::duration<double>(now - start).count();
  }
  return STAPES_OK;
} catch (const stapes::BadIndex&) {
  return STAPES_BAD_INDEX;
} catch (const std::bad_alloc&) {
  return STAPES_NO_MEMORY;
}
