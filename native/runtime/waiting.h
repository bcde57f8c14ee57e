// How the pool's threads start, sleep and take turns, where there is a C++ thread library.
// waiting_wasm.h has the same for a browser.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace stapes {

using Worker = std::thread;

inline void yield_cpu() { std::this_thread::yield(); }

// A count that threads can sleep on.
class Signal {
 public:
  unsigned count() const { return count_; }

  void raise() {
    ++count_;
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    raised_.notify_all();
  }

  void sleep_while(unsigned seen) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    raised_.wait(lock, [&] { return count_ != seen; });
    --sleepers_;
  }

 private:
  std::atomic<unsigned> count_{0};
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable raised_;
};

}  // namespace stapes
