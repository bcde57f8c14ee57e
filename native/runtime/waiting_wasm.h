// What waiting.h has, for WebAssembly. A thread is a web worker on the same memory, which
// web/stapes.js has started. It runs only kernels, so it needs a stack and nothing of libc's.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "system.h"

namespace stapes {

struct WorkerState {
  std::function<void()> work;
  std::atomic<bool> has_ended{false};
  alignas(64) char stack[1 << 20];
};

// Has a web worker set its stack pointer and call stapes_serve(state).
__attribute__((import_module("stapes"), import_name("start_thread"))) void start_thread(
    WorkerState* state, char* stack_top);

class Worker {
 public:
  explicit Worker(std::function<void()> work) : state_(new WorkerState) {
    state_->work = std::move(work);
    start_thread(state_.get(), std::end(state_->stack));
  }

  void join() {
    while (!state_->has_ended) spin_pause();  // a page's own thread may not sleep
  }

 private:
  std::unique_ptr<WorkerState> state_;
};

inline void yield_cpu() {}

class Signal {
 public:
  unsigned count() const { return count_; }

  void raise() {
    ++count_;
    if (sleepers_ > 0) __builtin_wasm_memory_atomic_notify(address(), ~0u);
  }

  void sleep_while(unsigned seen) {
    ++sleepers_;
    while (count_ == seen) __builtin_wasm_memory_atomic_wait32(address(), int(seen), -1);
    --sleepers_;
  }

 private:
  int* address() { return reinterpret_cast<int*>(&count_); }

  std::atomic<unsigned> count_{0};
  std::atomic<int> sleepers_{0};
};

}  // namespace stapes
