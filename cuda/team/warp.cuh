/* Reductions over a warp, and over the four threads of a group. Each gives all of them its result.
 */
#ifndef TD_CUDA_TEAM_WARP_CUH
#define TD_CUDA_TEAM_WARP_CUH

#include "team/machine.cuh"

#include "core/base/portable.h"
#include "core/base/rank.h"

#define td_lane() (threadIdx.x % TD_WARP)
#define td_warp() (threadIdx.x / TD_WARP)
#define td_warps() (blockDim.x / TD_WARP)

TD_INLINE int64_t td_warp_max(int64_t mine) {
    int high = td_warp_max((int)(mine >> 32));
    int low = td_warp_max((int)(mine >> 32) == high ? (int)mine ^ INT32_MIN : INT32_MIN);
    return high * (INT64_C(1) << 32) | (uint32_t)(low ^ INT32_MIN);
}

template <typename T> TD_INLINE T td_warp_sum(T mine) {
    for (int gap = TD_WARP / 2; gap > 0; gap /= 2)
        mine += __shfl_xor_sync(TD_WHOLE_WARP, mine, gap);
    return mine;
}

/* The sum up to and including this lane. */
template <typename T> TD_INLINE T td_warp_scan(T mine) {
    for (uint32_t gap = 1; gap < TD_WARP; gap *= 2) {
        T earlier = __shfl_up_sync(TD_WHOLE_WARP, mine, gap);
        mine += td_lane() >= gap ? earlier : 0;
    }
    return mine;
}

/* The high word of a rank, and back. */
TD_INLINE int td_key(float value) {
    return (int)(td_rank_floor(value) >> 32);
}

TD_INLINE float td_key_value(int key) {
    return td_rank_value(key * TD_ONE_VALUE);
}

TD_INLINE float td_warp_max(float mine) {
    return td_key_value(td_warp_max(td_key(mine)));
}

/* Over the four threads of a group. `lanes` names all that take part. */
TD_INLINE float td_quad_max(uint32_t lanes, float mine) {
    mine = fmaxf(mine, __shfl_xor_sync(lanes, mine, 1));
    return fmaxf(mine, __shfl_xor_sync(lanes, mine, 2));
}

template <typename T> TD_INLINE T td_quad_sum(uint32_t lanes, T mine) {
    mine += __shfl_xor_sync(lanes, mine, 1);
    return mine + __shfl_xor_sync(lanes, mine, 2);
}

TD_INLINE uint32_t td_my_quad(void) {
    return 0xfu << (td_lane() & ~3u);
}

TD_INLINE uint64_t td_warp_or(uint64_t mine) {
    return (uint64_t)td_warp_or((uint32_t)(mine >> 32)) << 32 | td_warp_or((uint32_t)mine);
}

#endif
