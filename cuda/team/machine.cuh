/* The instructions that CUDA C++ has no name for, and those that differ between generations. */
#ifndef TD_CUDA_TEAM_MACHINE_CUH
#define TD_CUDA_TEAM_MACHINE_CUH

#include <cuda_fp16.h>

#include "core/base/items.h"
#include "core/base/portable.h"

#define TD_WARP 32
#define TD_WHOLE_WARP 0xffffffffu

/* Both are within 2^-22. They take a subnormal for 0, which as a weight it is. */
TD_INLINE float td_fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

TD_INLINE float td_fast_log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* NaN wins, as +inf on GPUs that have no instruction for it. */
TD_INLINE float td_max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a + b == a + b || (a == a && b == b) ? fmaxf(a, b) : INFINITY;
#endif
}

/* The same for two 16-bit numbers at once, from sm_80 on. */
#if __CUDA_ARCH__ >= 800
#define TD_HAS_PAIRS 1
#else
#define TD_HAS_PAIRS 0
#endif

/* The greater, and the lesser, of two pairs of unsigned 16-bit integers. */
#define td_max_of_pairs __vmaxu2
#define td_min_of_pairs __vminu2

/* Two numbers, rounded to a 16-bit type. */
TD_INLINE uint32_t td_narrow_pair(float low, float high, td_type type) {
    uint32_t pair;
#if TD_HAS_PAIRS
    if (type == TD_BFLOAT16)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#else
    pair = td_narrow_to(low, type) | td_narrow_to(high, type) << 16;
#endif
    return pair;
}

TD_INLINE uint32_t td_max_of_bfloat16_pairs(uint32_t a, uint32_t b) {
#if TD_HAS_PAIRS
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
#endif
    return a;
}

TD_INLINE uint32_t td_max_of_float16_pairs(uint32_t a, uint32_t b) {
#if TD_HAS_PAIRS
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
#endif
    return a;
}

/* Bits 2 i and 2 i + 1 of 16, each spread over a half of the word. A selector of 8 or more repeats
 * the top bit of a byte. */
TD_INLINE uint32_t td_mask_of_pair(uint32_t bits, int i) {
    uint32_t mask;
    asm("prmt.b32 %0, %1, %2, %3;"
        : "=r"(mask)
        : "r"(bits << (7 - 2 * i % 8)), "r"(bits << (6 - 2 * i % 8)), "r"(i < 4 ? 0xcc88 : 0xdd99));
    return mask;
}

TD_INLINE int td_warp_max(int mine) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(TD_WHOLE_WARP, mine);
#else
    for (int gap = TD_WARP / 2; gap > 0; gap /= 2)
        mine = max(mine, __shfl_xor_sync(TD_WHOLE_WARP, mine, gap));
    return mine;
#endif
}

TD_INLINE uint32_t td_warp_count(uint32_t mine) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(TD_WHOLE_WARP, mine);
#else
    for (int gap = TD_WARP / 2; gap > 0; gap /= 2)
        mine += __shfl_xor_sync(TD_WHOLE_WARP, mine, gap);
    return mine;
#endif
}

TD_INLINE uint32_t td_warp_or(uint32_t mine) {
#if __CUDA_ARCH__ >= 800
    return __reduce_or_sync(TD_WHOLE_WARP, mine);
#else
    for (int gap = TD_WARP / 2; gap > 0; gap /= 2)
        mine |= __shfl_xor_sync(TD_WHOLE_WARP, mine, gap);
    return mine;
#endif
}

TD_INLINE void td_prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/* The address of a kernel's parameter, such that a warp reads it as it reads global memory. As a
 * constant, each thread's word would take a turn of its own. */
template <typename T> TD_INLINE const T *td_as_global(const T *parameter) {
    asm volatile("" : "+l"(parameter));
    return parameter;
}

/* The same bits, but the compiler keeps no work on them for later, which would take registers. */
TD_INLINE uint64_t td_anew(uint64_t bits) {
    asm volatile("" : "+l"(bits));
    return bits;
}

/* Clusters of blocks, from sm_90 on. Before that, each block is one. */
#if __CUDA_ARCH__ >= 900
#define TD_IN_CLUSTER(work, otherwise) (work)
#else
#define TD_IN_CLUSTER(work, otherwise) (otherwise)
#endif

TD_INLINE uint32_t td_cluster_size(void) {
    return TD_IN_CLUSTER(__clusterSizeInBlocks(), 1);
}

TD_INLINE uint32_t td_place_in_cluster(void) {
    return TD_IN_CLUSTER(__clusterRelativeBlockRank(), 0);
}

TD_INLINE uint32_t td_cluster_number(void) {
    return TD_IN_CLUSTER(__clusterIdx().x, blockIdx.x);
}

TD_INLINE uint32_t td_cluster_count(void) {
    return TD_IN_CLUSTER(__clusterGridDimInClusters().x, gridDim.x);
}

/* The same place in the shared memory of another block. */
template <typename T> TD_INLINE const T *td_in_block(const T *mine, uint32_t block) {
    return TD_IN_CLUSTER((const T *)__cluster_map_shared_rank((void *)mine, block), mine);
}

/* A barrier that shows each block's shared memory to the others. One that orders global memory too
 * takes 350 cycles more on an H200. */
TD_INLINE void td_cluster_sync(void) {
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12080
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;"
                 "barrier.cluster.arrive.relaxed;"
                 "barrier.cluster.wait;" ::
                     : "memory");
#elif __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
}

/* From sm_90 on, a kernel that is launched to that end may start before the one ahead of it has
 * ended, and wait for that by itself. This hides the time of its launch. */
TD_INLINE void td_await_previous(void) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

TD_INLINE void td_let_next_start(void) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#endif
