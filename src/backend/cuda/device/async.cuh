// Asynchronous copies into shared memory, and the barriers that count them. Shared memory is named by 32-bit addresses.
#pragma once

#include "prelude.cuh"

INLINE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

/// Where 16-byte chunk `chunk` of a 128-byte row lies under the 128-byte swizzle, which spreads a column over all
/// banks.
INLINE u32 swizzled(u32 row, u32 chunk) { return row * 128 + ((chunk ^ row) & 7) * 16; }

INLINE void store_shared(u32 address, uint4 value) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(value.x), "r"(value.y), "r"(value.z),
               "r"(value.w)
               : "memory");
}

/// Writes 16 bytes: the first `bytes` of `source`, then zeros.
INLINE void copy_async(u32 target, const void* source, u32 bytes = 16) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(bytes) : "memory");
}
/// For 16 bytes that many threads read, which should stay in the first-level cache.
INLINE void copy_cached_async(u32 target, const void* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(target), "l"(source) : "memory");
}
INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kPendingGroups>
INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPendingGroups) : "memory");
}

struct Barrier {
  u32 address;

  INLINE void initialize(u32 arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  INLINE void arrive() const {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address) : "memory");
  }
  /// Arrives once this thread's copy_async calls have landed.
  INLINE void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address) : "memory");
  }
  /// Arrives, and holds the phase open until bulk copies or other blocks have delivered `bytes`.
  INLINE void arrive_expecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  INLINE void wait(u32 parity) const {
#if __CUDA_ARCH__ >= 900
#define BARRIER_TEST "mbarrier.try_wait"
#else
#define BARRIER_TEST "mbarrier.test_wait"
#endif
    asm volatile("{ .reg .pred done; again: " BARRIER_TEST
                 ".parity.shared.b64 done, [%0], %1; @!done bra again; }" ::"r"(address),
                 "r"(parity)
                 : "memory");
  }
};

// The rest needs sm_90.

/// True in one lane of a converged warp. Unlike a test of the lane number, it lets operands stay in uniform registers.
INLINE bool is_elected() {
  u32 result;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(result));
  return result != 0;
}

/// Orders ordinary accesses to shared memory before those of the tensor cores and the copy engine.
INLINE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void copy_bulk(u32 target, const void* source, u32 bytes, Barrier barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(target),
               "l"(source), "r"(bytes), "r"(barrier.address)
               : "memory");
}

INLINE void prefetch_bulk_to_l2(const void* source, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes));
}

struct alignas(64) TensorMap {
  u64 words[16];

  INLINE void prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this)); }

  INLINE void copy_box(u32 target, int column, int row, Barrier barrier) const {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];" ::"r"(
            target),
        "l"(this), "r"(barrier.address), "r"(column), "r"(row)
        : "memory");
  }

  /// One tap, `dx` and `dy` from the corner, of consecutive windows. The first has its corner at (x, y).
  INLINE void copy_taps(u32 target, int channel, int x, int y, int image, u16 dx, u16 dy, Barrier barrier) const {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(target),
        "l"(this), "r"(barrier.address), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(dx), "h"(dy)
        : "memory");
  }
};

/// Every thread of the cluster calls it. Barriers initialized before may then be used by all its blocks.
INLINE void synchronize_cluster() {
  asm volatile(
      "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
          : "memory");
}

INLINE u32 address_in_block(u32 address, u32 rank) {
  u32 result;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(result) : "r"(address), "r"(rank));
  return result;
}

INLINE u32 bits_of(float x) { return __float_as_uint(x); }
INLINE u32 bits_of(i32 x) { return x; }

/// Stores four sums in block `rank` of the cluster, and counts their bytes on its `barrier`.
template <class Sum>
INLINE void send_to_block(u32 rank, u32 target, const Sum* values, Barrier barrier) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
                   address_in_block(target, rank)),
               "r"(address_in_block(barrier.address, rank)), "r"(bits_of(values[0])), "r"(bits_of(values[1])),
               "r"(bits_of(values[2])), "r"(bits_of(values[3]))
               : "memory");
}
