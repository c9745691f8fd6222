/* The td_vec primitives for one lane, which the GPU and the scalar path share. Each vector
 * instruction set defines the same names. td_vec_exp2 and td_vec_log2 are the back end's own. */
#ifndef TD_CORE_ROW_LANES_H
#define TD_CORE_ROW_LANES_H

#include "core/base/portable.h"

#define TD_LANES 1
typedef float td_vec;

TD_INLINE td_vec td_vec_splat(float x) {
    return x;
}

TD_INLINE td_vec td_vec_load(const float *from) {
    return *from;
}

TD_INLINE void td_vec_store(float *to, td_vec x) {
    *to = x;
}

/* a * b + c, fused or not: only for approximations. */
TD_INLINE td_vec td_vec_fma(td_vec a, td_vec b, td_vec c) {
#ifdef __CUDACC__
    return fmaf(a, b, c);
#else
    return a * b + c;
#endif
}

/* With NaN, these two may return either operand. */
TD_INLINE td_vec td_vec_max(td_vec a, td_vec b) {
#ifdef __CUDACC__
    return fmaxf(a, b);
#else
    return TD_MAX(a, b);
#endif
}

TD_INLINE td_vec td_vec_min(td_vec a, td_vec b) {
#ifdef __CUDACC__
    return fminf(a, b);
#else
    return TD_MIN(a, b);
#endif
}

/* A bit for each lane in which x >= floor. */
TD_INLINE uint32_t td_vec_reach(td_vec x, td_vec floor) {
    return x >= floor;
}

/* `then` where x >= floor, else 0. */
TD_INLINE td_vec td_vec_if_reach(td_vec x, td_vec floor, td_vec then) {
    return x >= floor ? then : 0;
}

/* x in each lane i for which bit first + i of `word` is set, else `blank`. */
TD_INLINE td_vec td_vec_keep(uint32_t word, int first, td_vec x, td_vec blank) {
    return word >> first & 1 ? x : blank;
}

TD_INLINE float td_vec_fold_max(td_vec x) {
    return x;
}

TD_INLINE float td_vec_fold_sum(td_vec x) {
    return x;
}

#endif
