// The engine's thread pool, which runs a parallel loop with work stealing.
//
// Each thread starts on its own contiguous share of a job's tasks, which keeps its reads of the
// weights sequential, and then takes what is left of the others' shares. The caller is thread 0
// and never waits for a worker to wake, so a sleeping or descheduled worker costs only its share.
#pragma once

#include <vector>

#include "backend.h"

#if defined(__wasi__)
#include "waiting_wasm.h"
#else
#include "waiting.h"
#endif

namespace stapes {

class Threads {
 public:
  explicit Threads(int threads);
  ~Threads();

  // Callers take turns in order of arrival, so that a long program cannot starve a short one.
  void begin_turn();
  void end_turn();
  void run(int count, Task task, void* closure);

 private:
  struct alignas(128) Share {
    std::atomic<int> next{0};
    int end = 0;
  };

  void serve(int thread);
  void await_job(unsigned seen);
  void work(int thread);
  void stop();

  const int threads_;
  std::vector<Share> shares_;
  std::vector<Worker> workers_;

  std::atomic<unsigned> turns_issued_{0};
  Signal turns_ended_;

  // A worker may touch the job only while it is counted in `busy_` and has seen `open_`.
  Task task_ = nullptr;
  void* closure_ = nullptr;
  Signal jobs_;
  std::atomic<bool> open_{false};
  std::atomic<int> busy_{0};

  std::atomic<bool> stopping_{false};
};

}  // namespace stapes
