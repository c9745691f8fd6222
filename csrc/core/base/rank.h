/* Ranks: one integer for each candidate, greater for the one that ranks first. */
#ifndef TD_CORE_BASE_RANK_H
#define TD_CORE_BASE_RANK_H

#include "core/base/portable.h"

/* The high word orders values, with -0 equal to 0. The low word is the token id xor a flip. */
typedef int64_t td_rank;

#define TD_LOWEST_ID_FIRST UINT32_C(0xffffffff) /* the two flips */
#define TD_HIGHEST_ID_FIRST UINT32_C(0)
#define TD_ONE_VALUE (INT64_C(1) << 32) /* from a rank to that of the next float32 */
#define TD_NO_RANK INT64_MIN

/* The ranks from lo to hi, both included. */
typedef struct td_range {
    td_rank lo, hi;
} td_range;

/* The lowest rank that a token of this value can have. */
TD_HOST_DEVICE td_rank td_rank_floor(float value) {
    uint32_t bits = td_float_bits(value);
    int32_t size = (int32_t)(bits & 0x7fffffff);
    return (bits >> 31 ? -size : size) * TD_ONE_VALUE;
}

TD_HOST_DEVICE td_rank td_rank_of(float value, uint32_t id, uint32_t flip) {
    return td_rank_floor(value) | (id ^ flip);
}

TD_HOST_DEVICE float td_rank_value(td_rank rank) {
    int32_t key = (int32_t)(rank >> 32);
    return td_bits_float(key < 0 ? 0x80000000 | -(uint32_t)key : (uint32_t)key);
}

TD_HOST_DEVICE uint32_t td_rank_id(td_rank rank, uint32_t flip) {
    return (uint32_t)rank ^ flip;
}

/* The lowest and the highest rank of the same value. */
TD_HOST_DEVICE td_rank td_ties_floor(td_rank rank) {
    return rank & ~(TD_ONE_VALUE - 1);
}

TD_HOST_DEVICE td_rank td_ties_ceiling(td_rank rank) {
    return rank | (TD_ONE_VALUE - 1);
}

TD_HOST_DEVICE bool td_within(td_range range, td_rank rank) {
    return rank >= range.lo && rank <= range.hi;
}

TD_HOST_DEVICE td_range td_meet(td_range a, td_range b) {
    td_range both = {TD_MAX(a.lo, b.lo), TD_MIN(a.hi, b.hi)};
    return both;
}

#endif
