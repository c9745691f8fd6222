/* Stands in for cuda/team/machine.cuh. */
#ifndef TD_CUDA_TEAM_MACHINE_CUH
#define TD_CUDA_TEAM_MACHINE_CUH

#include "core/base/items.h"

#define TD_WARP 32
#define TD_WHOLE_WARP 0xffffffffu

#define td_fast_exp2(x) ((x) < -126 ? 0 : exp2f(x))
#define td_fast_log2(x) ((x) < FLT_MIN ? -INFINITY : log2f(x))
#define td_prefetch(address) (void)(address)
#define td_as_global(pointer) (pointer)
#define td_anew(bits) (bits)
#define td_cluster_size() emulated_cluster_size
#define td_place_in_cluster() (blockIdx.x % emulated_cluster_size)
#define td_cluster_number() (blockIdx.x / emulated_cluster_size)
#define td_cluster_count() (gridDim.x / emulated_cluster_size)
#define td_cluster_sync emulated_cluster_sync
#define td_await_previous() (void)0
#define td_let_next_start() (void)0

inline float td_max_or_nan(float a, float b) {
    return a != a || a > b ? a : b;
}

#define emulated_halves(pick, a, b) \
    (pick((a) & 0xffff, (b) & 0xffff) | pick((a) >> 16, (b) >> 16) << 16)
#define td_max_of_pairs(a, b) emulated_halves(TD_MAX, a, b)
#define td_min_of_pairs(a, b) emulated_halves(TD_MIN, a, b)

#define TD_HAS_PAIRS 1
#define td_narrow_pair(low, high, type) (td_narrow_to(low, type) | td_narrow_to(high, type) << 16)
#define td_max_of_bfloat16_pairs(a, b) emulated_pairs(a, b, TD_BFLOAT16)
#define td_max_of_float16_pairs(a, b) emulated_pairs(a, b, TD_FLOAT16)

inline uint32_t emulated_pairs(uint32_t a, uint32_t b, td_type type) {
    auto max = [type](uint32_t x, uint32_t y) {
        return isnan(td_float_from(x, type)) || td_float_from(x, type) > td_float_from(y, type) ? x
                                                                                                : y;
    };
    return max(a & 0xffff, b & 0xffff) | max(a >> 16, b >> 16) << 16;
}

TD_INLINE uint32_t td_mask_of_pair(uint32_t bits, int i) {
    return (bits >> 2 * i & 1) * 0xffff | (bits >> 2 * i & 2) * 0x7fff8000;
}

inline int td_warp_max(int mine) {
    return emulated_reduce(mine, [](int a, int b) { return TD_MAX(a, b); });
}

inline uint32_t td_warp_count(uint32_t mine) {
    return emulated_reduce(mine, [](uint32_t a, uint32_t b) { return a + b; });
}

inline uint32_t td_warp_or(uint32_t mine) {
    return emulated_reduce(mine, [](uint32_t a, uint32_t b) { return a | b; });
}

template <typename T> inline const T *td_in_block(const T *mine, uint32_t block) {
    return (const T *)emulated_in_block(mine, block);
}

#endif
