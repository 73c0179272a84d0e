#pragma once

#include <algorithm>

#include "backend/cpu/queue.h"

namespace camshaft::cpu {

/// `work` counts elements times the vector operations done on each. Less takes about as long as handing it over does.
inline bool is_worth_sharing(int64_t work) { return work >= 16'000; }

/// Calls `body(begin, end, thread)` on ranges that cover [0, count). Little work stays on the calling thread.
template <class Body>
void share_work(const Frame& frame, int64_t count, int64_t work, const Body& body, int64_t max_ranges_per_thread = 8) {
  if (count <= 0) return;
  ThreadPool& pool = pool_of(frame);
  if (count == 1 || pool.size() == 1 || !is_worth_sharing(work)) return body(int64_t{0}, count, 0);
  // Several tasks for each thread even out their speeds, if each is still long enough to be worth a claim.
  const int64_t tasks = std::min(count, pool.size() * std::clamp<int64_t>(work / 200'000, 1, max_ranges_per_thread));
  pool.parallel_for(tasks,
                    [&](int64_t task, int thread) { body(count * task / tasks, count * (task + 1) / tasks, thread); });
}

}  // namespace camshaft::cpu
