/* What the two quick finishes share.
 *
 * At small batch a call waits on the finish's chain of dependent instructions, so the common
 * cases have short ones of their own. Each returns false, having written no result and left the
 * summary as it was, as soon as it meets a row that needs the general finish. */
#ifndef TD_CUDA_QUICK_CUH
#define TD_CUDA_QUICK_CUH

#include "team.cuh"

#include "core/finish.h"

/* One draw, by token ids that follow columns, with filters that cut at a plain threshold. */
template <bool plain> TD_INLINE bool td_is_common(const td_plan *plan, const td_row *row) {
    const td_settings *settings = &row->settings;
    if (!plain && (plan->tokens.length != 1 || row->ids.data || row->exact || td_draft_is_bad(row)))
        return false;
    return row->greedy || (settings->min_keep == 1 && settings->top_p > 0 && settings->min_p <= 1 &&
                           plan->ties != TD_TIES_KEEP &&
                           (plain || !plan->research || !td_research_is_on(settings)));
}

/* Within 2^-20. In the form ln(1 + u / (1 - u)), E loses no digits at either end. */
TD_INLINE float td_rough_exponential(double u) {
    return log1pf(__fdividef((float)u, (float)(1 - u)));
}

/* A token's arrival time in draw 0. With a rough weight, its score is well within TD_MARGIN. */
template <bool plain> TD_INLINE float td_rough_arrival(const td_row *row, td_rank rank) {
    const uint32_t id = td_rank_id(rank, row->flip);
    if (!plain && row->noise != TD_OWN_NOISE)
        return td_torch_arrival(row, id, INFINITY);
    const td_noise noise = td_race_noise(row, 0);
    const td_first first = td_group_first(noise, id / TD_GROUP);
    return td_rough_exponential(first.u) * (1.0f / TD_GROUP) +
           td_rough_exponential(td_token_wait(noise, first, id));
}

/* Gathers into td_unsorted, in no order, the tokens that reach their group's floor_of(g), which is
 * a candidate's value. Returns how many there are, and drops those past the shortlist's size; or
 * returns UINT32_MAX, with none gathered, if too many groups have them. */
template <typename Floor> TD_INLINE uint32_t td_gather_quickly(td_row *row, Floor floor_of) {
    const float *max = row->summary.max;
    const uint32_t groups = row->groups, room = row->list_size;
    uint32_t *queue = row->queue;
    for (uint32_t start = threadIdx.x; start < groups; start += 8 * blockDim.x) {
        uint32_t bits = 0;
        TD_UNROLL
        for (int i = 0; i < 8; i++) {
            if (start - threadIdx.x + i * blockDim.x >= groups)
                break;
            uint32_t g = TD_MIN(start + i * blockDim.x, groups - 1);
            bits |= (uint32_t)(max[g] >= floor_of(g) && g == start + i * blockDim.x) << i;
        }
        TD_EACH_BIT (i, bits)
            queue[td_claim(NULL)] = start + i * blockDim.x;
    }
    const uint32_t queued = td_team_claimed(NULL);
    if (queued > room / 2)
        return UINT32_MAX;
    td_rank *to = td_unsorted(row);
    const uint32_t first_id = row->first_id, flip = row->flip;
    TD_EACH_QUEUED (g, row, queued) {
        float buffer[TD_SPAN];
        const float *span = td_read_span(row, g, buffer);
        const td_bits bits = td_reach(span, floor_of(g));
        uint32_t at = bits ? atomicAdd(&td_claims, __popc(bits)) : 0;
        TD_EACH_BIT (j, bits) {
            if (at < room)
                to[at++] = td_rank_of(td_pick(span, j), first_id + td_slot(g, j), flip);
        }
    }
    return td_team_claimed(NULL);
}

#endif
