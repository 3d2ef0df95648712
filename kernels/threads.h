// A pool whose caller never waits for a thread to wake: it takes that thread's tasks instead.
#pragma once

#include "kernels.h"

namespace seqserve {

// Counts the caller. A fork has none of the others, so only a process that will not fork sets it.
void set_threads(int count);
int threads();

// Each thread begins with a run of neighbouring tasks, so task i may prefetch for task i + 1.
// What a task throws is thrown here, once every thread has left the job.
void run_tasks(Index count, void (*run)(const void* context, Index task), const void* context);

// `work` is roughly the count of floats touched. A little is done sooner than it is handed over.
template <class Task>
static void parallel(Index count, Index work, const Task& task) {
  if (work < 16384) {
    for (Index i = 0; i < count; ++i) task(i);
  } else {
    run_tasks(
        count, [](const void* context, Index i) { (*static_cast<const Task*>(context))(i); },
        &task);
  }
}

enum class Scratch { shared, own };

// This thread's memory, aligned for vectors. It holds until the next call with the same `use`.
float* scratch(Scratch use, Index floats);

}  // namespace seqserve
