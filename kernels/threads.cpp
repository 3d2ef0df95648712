#include "threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <thread>
#include <utility>
#include <vector>

namespace seqserve {
namespace {

constexpr int kMaxThreads = 256;
// Covers the Python between two kernels. A thread that is idle for longer gives its core back.
constexpr std::chrono::microseconds kSpin{150};

struct alignas(128) Share {
  std::atomic<Index> next;
  Index end;
};

struct Pool {
  alignas(128) std::atomic<uint32_t> epoch;  // odd while threads may join a job
  void (*run)(const void*, Index);
  const void* context;
  int members;
  alignas(128) std::atomic<int> inside;
  alignas(128) std::atomic<int> size{1};
  int started = 1;
  std::atomic<bool> has_failed;
  std::exception_ptr failure;  // a job's first, for its caller
  Share shares[kMaxThreads];
} pool;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

template <class Condition>
bool spin_until(const Condition& holds) {
  const auto end = std::chrono::steady_clock::now() + kSpin;
  for (int round = 1; !holds(); ++round) {
    if (round % 32 == 0 && std::chrono::steady_clock::now() > end) return false;
    relax();
  }
  return true;
}

// The caller must not unwind while helpers use its stack, and a helper has nowhere to unwind to.
void run_task(Index task) noexcept {
  try {
    pool.run(pool.context, task);
  } catch (...) {
    if (!pool.has_failed.exchange(true)) pool.failure = std::current_exception();
  }
}

void work(int member) {
  for (int offset = 0; offset < pool.members; ++offset) {
    Share& share = pool.shares[(member + offset) % pool.members];
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      const Index task = share.next.fetch_add(1, std::memory_order_relaxed);
      if (task < share.end) run_task(task);
    }
  }
}

[[noreturn]] void help(int member) {
  for (uint32_t seen = 0;;) {
    if (member >= pool.size || !spin_until([&] { return pool.epoch != seen; })) {
      pool.epoch.wait(seen);
    }
    seen = pool.epoch;
    if (seen % 2 == 0) continue;
    ++pool.inside;
    if (pool.epoch == seen && member < pool.members) work(member);
    if (--pool.inside == 0) pool.inside.notify_one();
  }
}

void work_together() {
  ++pool.epoch;
  pool.epoch.notify_all();
  work(0);
  ++pool.epoch;
  // A helper that lost its core in mid-task can have this one.
  if (!spin_until([] { return pool.inside == 0; })) {
    for (int inside; (inside = pool.inside) != 0;) pool.inside.wait(inside);
  }
}

}  // namespace

void set_threads(int count) {
  pool.size = std::clamp(count, 1, kMaxThreads);
  while (pool.started < pool.size) std::thread(help, pool.started++).detach();
}

int threads() { return pool.size; }

void run_tasks(Index count, void (*run)(const void*, Index), const void* context) {
  pool.run = run;
  pool.context = context;
  pool.members = static_cast<int>(std::min<Index>(pool.size, count));
  for (int member = 0; member < pool.members; ++member) {
    pool.shares[member].next.store(count * member / pool.members, std::memory_order_relaxed);
    pool.shares[member].end = count * (member + 1) / pool.members;
  }
  pool.members < 2 ? work(0) : work_together();
  if (pool.has_failed.exchange(false)) std::rethrow_exception(std::exchange(pool.failure, nullptr));
}

float* scratch(Scratch use, Index floats) {
  struct alignas(64) Line {
    float values[16];
  };
  thread_local std::vector<Line> buffers[2];
  auto& buffer = buffers[static_cast<int>(use)];
  const auto lines = static_cast<size_t>(floats / 16 + 1);
  if (buffer.size() < lines) buffer = std::vector<Line>(lines);
  return reinterpret_cast<float*>(buffer.data());
}

}  // namespace seqserve
