/* Clusters of blocks. The launcher asks for none on GPUs before sm_90. */
#ifndef TD_CUDA_CLUSTER_CUH
#define TD_CUDA_CLUSTER_CUH

#include "core/base/portable.h"

#if __CUDA_ARCH__ >= 900
#define TD_IN_CLUSTER(work) work
#else
#define TD_IN_CLUSTER(work) __trap()
#endif

/* The cluster's barrier, in two halves. */
TD_INLINE void td_cluster_arrive(void) {
    TD_IN_CLUSTER(__cluster_barrier_arrive());
}

TD_INLINE void td_cluster_wait(void) {
    TD_IN_CLUSTER(__cluster_barrier_wait());
}

/* Arrives without waiting for earlier writes. */
TD_INLINE void td_cluster_announce(void) {
    TD_IN_CLUSTER(__cluster_barrier_arrive_relaxed());
}

/* Every thread of the cluster takes part, each block as a whole: compute-sanitizer's racecheck
 * stalls on blocks that wait here while another exits. */
TD_INLINE void td_cluster_sync(void) {
    __syncthreads();
    td_cluster_arrive();
    td_cluster_wait();
}

/* Where there are clusters, a kernel that is launched to that end may start before the one ahead of
 * it has ended, and wait for that by itself. This hides the time of its launch. */
TD_INLINE void td_let_next_start(void) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

TD_INLINE void td_await_previous(void) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* The same place in the shared memory of another block. */
template <typename T> TD_INLINE T *td_in_block(T *mine, uint32_t block) {
    TD_IN_CLUSTER(mine = (T *)__cluster_map_shared_rank(mine, block));
    return mine;
}

#endif
