// The resources that an op may use while it runs: the thread pool, and scratch memory.
#pragma once

#include <memory>

#include "backend.h"
#include "system.h"

#if !defined(STAPES_NO_THREADS)
#include "threads.h"
#endif

namespace stapes {

#if defined(STAPES_NO_THREADS)  // the caller runs every task
struct Threads {
  explicit Threads(int) {}
  void begin_turn() {}
  void end_turn() {}
  void run(int count, Task task, void* closure) {
    for (int index = 0; index < count; ++index) task(closure, index, 0);
  }
};
#endif

class Pool : public Threads {
 public:
  // A lock guard: while a Turn lives, no other caller can use the pool.
  struct Turn {
    explicit Turn(Pool& shared) : pool(shared) { pool.begin_turn(); }
    ~Turn() { pool.end_turn(); }
    Pool& pool;
  };

  explicit Pool(int threads) : Threads(threads), threads_(threads) {}

  int threads() const { return threads_; }
  void reserve_scratch(size_t bytes) { own_.reserve((bytes / sizeof(CacheLine) + 1) * threads_); }
  char* scratch(int thread) { return own_.lines[thread * (own_.count / threads_)].bytes; }
  char* shared_scratch(size_t bytes) {
    shared_.reserve(bytes / sizeof(CacheLine) + 1);
    return shared_.lines[0].bytes;
  }

 private:
  struct alignas(64) CacheLine {
    char bytes[64];
  };

  struct Memory {
    void reserve(size_t wanted) {
      if (wanted <= count) return;
      lines.reset(new CacheLine[wanted]);
      count = wanted;
    }

    std::unique_ptr<CacheLine[]> lines;
    size_t count = 0;
  };

  const int threads_;
  Memory own_, shared_;
};

}  // namespace stapes
