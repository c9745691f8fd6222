/* Vector operations that every instruction set gets from its primitives. */
#ifndef TD_CPU_VECTORS_H
#define TD_CPU_VECTORS_H

#include "core/row/team.h"

TD_INLINE td_ivec td_ivec_splat(uint32_t word) {
    return (td_ivec){0} + word;
}

TD_INLINE td_ivec td_ivec_load(const uint32_t *from) {
    td_ivec words;
    memcpy(&words, from, sizeof words);
    return words;
}

TD_INLINE void td_ivec_store(uint32_t *to, td_ivec words) {
    memcpy(to, &words, sizeof words);
}

TD_INLINE td_ivec td_counting_from(uint32_t first) {
    static const uint32_t lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return td_ivec_load(lanes) + first;
}

/* All ones in the lanes that reach `floor`. */
TD_INLINE td_ivec td_lanes_reaching(td_vec x, td_vec floor) {
#if TD_LANES > 1
    return (td_ivec)(x >= floor);
#else
    return -(td_ivec)(x >= floor);
#endif
}

TD_INLINE td_ivec td_ivec_choose(td_ivec lanes, td_ivec then, td_ivec otherwise) {
    return (then & lanes) | (otherwise & ~lanes);
}

TD_INLINE td_vec td_vec_choose(td_ivec lanes, td_vec then, float otherwise) {
    return td_bits_vec(
        td_ivec_choose(lanes, td_vec_bits(then), td_ivec_splat(td_float_bits(otherwise))));
}

TD_INLINE float td_vec_fold_min(td_vec x) {
    return -td_vec_fold_max(-x);
}

TD_INLINE uint32_t td_ivec_fold_sum(td_ivec words) {
    uint32_t lanes[TD_LANES], sum = 0;
    td_ivec_store(lanes, words);
    for (int i = 0; i < TD_LANES; i++)
        sum += lanes[i];
    return sum;
}

/* A float64 sum for each lane. */
typedef struct td_lane_sums {
    double lanes[TD_LANES];
} td_lane_sums;

TD_INLINE void td_add_lanes(td_lane_sums *to, td_vec x) {
    float lanes[TD_LANES];
    td_vec_store(lanes, x);
#pragma omp simd
    for (int i = 0; i < TD_LANES; i++)
        to->lanes[i] += lanes[i];
}

TD_INLINE double td_fold_lanes(const td_lane_sums *sums) {
    double sum = 0;
    for (int i = 0; i < TD_LANES; i++)
        sum += sums->lanes[i];
    return sum;
}

#endif
