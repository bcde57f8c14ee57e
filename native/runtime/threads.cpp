// Implements the thread pool of threads.h.
#include "threads.h"

#include <chrono>

#include "system.h"

namespace stapes {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough to bridge the Python between two decoder steps, short enough not to show as load.
constexpr std::chrono::microseconds kSpinTime{1000};

// Spins for a few microseconds, then offers the CPU to whoever else wants it.
template <class Condition>
bool spin_until(Condition done) {
  for (int i = 0; i < 256; ++i) {
    if (done()) return true;
    spin_pause();
  }
  yield_cpu();
  return done();
}

}  // namespace

Threads::Threads(int threads) : threads_(threads), shares_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { serve(thread); });
    }
  } catch (...) {
    stop();
    throw;
  }
}

Threads::~Threads() { stop(); }

void Threads::stop() {
  stopping_ = true;
  jobs_.raise();
  for (Worker& worker : workers_) worker.join();
}

void Threads::run(int count, Task task, void* closure) {
  if (count <= 1 || threads_ == 1) {
    for (int index = 0; index < count; ++index) task(closure, index, 0);
    return;
  }
  task_ = task;
  closure_ = closure;
  for (int thread = 0; thread < threads_; ++thread) {
    const auto boundary = [&](int64_t t) { return static_cast<int>(t * count / threads_); };
    shares_[thread].next.store(boundary(thread), std::memory_order_relaxed);
    shares_[thread].end = boundary(thread + 1);
  }
  open_ = true;
  jobs_.raise();
  work(0);
  open_ = false;
  while (!spin_until([&] { return busy_ == 0; })) {
  }
}

void Threads::serve(int thread) {
  for (unsigned seen = 0; !stopping_; seen = jobs_.count()) {
    ++busy_;
    if (open_) work(thread);
    --busy_;
    await_job(seen);
  }
}

void Threads::await_job(unsigned seen) {
  const auto announced = [&] { return jobs_.count() != seen; };
  for (const auto deadline = Clock::now() + kSpinTime; Clock::now() < deadline;) {
    if (spin_until(announced)) return;
  }
  jobs_.sleep_while(seen);
}

void Threads::work(int thread) {
  for (int offset = 0; offset < threads_; ++offset) {
    Share& share = shares_[(thread + offset) % threads_];
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      const int index = share.next.fetch_add(1, std::memory_order_relaxed);
      if (index < share.end) task_(closure_, index, thread);
    }
  }
}

void Threads::begin_turn() {
  const unsigned ticket = turns_issued_++;
  for (unsigned ended; (ended = turns_ended_.count()) != ticket;) turns_ended_.sleep_while(ended);
}

void Threads::end_turn() { turns_ended_.raise(); }

#if defined(__wasi__)
__attribute__((export_name("stapes_serve"))) void serve_on_web_worker(WorkerState* state) {
  state->work();
  state->has_ended = true;
}
#endif

}  // namespace stapes
