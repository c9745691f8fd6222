/* A floor that the best m of some values reach, from one histogram. Its bins go by the logarithm
 * of a value's depth below the best, so they suit rows of any spread. */
#ifndef TD_CORE_SELECT_DEPTHS_H
#define TD_CORE_SELECT_DEPTHS_H

#include "core/row/span.h"
#include "core/row/team.h"
#include "core/select/list.h"

#define TD_SHALLOWEST \
    ((127 - 10) << 5) /* 32 bins for each doubling, from a depth of 2^-10 to 2^6 */

/* Both are a member's own. The depth of a probability is about the octaves that it lies lower. */
TD_INLINE uint32_t td_depth_bin(bool logits, float best, float x) {
    const float depth =
        logits ? best - x : (float)(int32_t)(td_float_bits(best) - td_float_bits(x)) * 0x1p-23f;
    const int32_t bin = ((int32_t)td_float_bits(depth) >> 18) - TD_SHALLOWEST;
    return (uint32_t)TD_MIN(TD_MAX(bin, 0), TD_DEPTHS - 1);
}

/* A value that all in this bin and those before it reach. */
TD_INLINE float td_depth_floor(bool logits, float best, uint32_t bin) {
    const float depth = td_bits_float((bin + 1 + TD_SHALLOWEST) << 18);
    if (bin == TD_DEPTHS - 1)
        return -INFINITY;
    const int32_t bits = (int32_t)td_float_bits(best) - (int32_t)(depth * 0x1p23f);
    return logits ? best - depth : td_bits_float((uint32_t)TD_MAX(bits, 0));
}

/* The bin of the m-th token of a range, from one pass. Overwrites the shortlist. */
TD_NOINLINE uint32_t td_depth_of_tokens(td_row *row, td_range range, uint32_t m) {
    uint32_t *depths = (uint32_t *)td_near_pointer(row->scratch.depths), reaching = 0;
    const float best = td_rank_value(range.hi), least = td_rank_value(range.lo);
    const bool logits = row->logits;
    td_team_sync(); /* members may still be reading the memory that the bins borrow */
    TD_SHARE (bin, TD_DEPTHS)
        depths[bin] = 0;
    const uint32_t queued = td_queue_reaching(row, range.lo);
    TD_EACH_QUEUED (g, row, queued) {
        float buffer[TD_SPAN];
        const float *span = td_read_span(row, g, buffer);
        const td_bits bits = td_reach(span, least);
        TD_EACH_SET (j, bits)
            td_atomic_add(&depths[td_depth_bin(logits, best, span[j])], 1);
    }
    td_crew_add_up(depths, TD_DEPTHS, 1);
    return td_depth_reaching(depths, m, &reaching);
}

TD_INLINE td_rank td_rank_of_depth(const td_row *row, td_range range, uint32_t bin) {
    const td_rank floor = td_rank_floor(td_depth_floor(row->logits, td_rank_value(range.hi), bin));
    return TD_MAX(range.lo, floor);
}

/* A rank that the best m tokens of a range reach. */
TD_INLINE td_rank td_floor_of_tokens(td_row *row, td_range range, uint32_t m) {
    return td_rank_of_depth(row, range, td_depth_of_tokens(row, range, m));
}

#endif
