/* A lean pass for the rough weight of a range that most groups reach, as a broad nucleus does. */
#ifndef TD_CUDA_WEIGH_CUH
#define TD_CUDA_WEIGH_CUH

#include "team.cuh"

#include "core/survey.h"

/* This thread's share of whole groups 0 to `end` - 1, less group `split`. Values count from
 * `before` up in the groups before that one, and from `after` up in the rest. */
template <td_type type, bool logits>
TD_APART double td_weigh_as(const char *origin, uint32_t end, uint32_t split, float before,
                            float after, float max, float fine) {
    const td_scale scale = {0, max, 1, 1, fine, logits};
    const uint32_t step = blockDim.x / TD_PARTS;
    constexpr size_t group_bytes = TD_GROUP * td_raw_span<type>::size;
    double sum = 0;
    td_raw_span<type> raw;
    raw.load(origin + TD_MIN(threadIdx.x / TD_PARTS, end - 1) * group_bytes);
    for (uint32_t g = threadIdx.x / TD_PARTS; g < end; g += step) {
        float span[TD_SPAN];
        raw.widen(span);
        raw.load(origin + TD_MIN(g + step, end - 1) * group_bytes);
        sum += td_weigh_from(scale, span, g == split ? INFINITY : g < split ? before : after);
    }
    return sum;
}

/* Weighs what it can of the queued groups, and leaves the rest in the queue. */
TD_INLINE double td_weigh_densely(td_row *row, uint32_t *queued, td_range range, td_scale scale) {
    const uint32_t whole = row->count / TD_GROUP;
    if (*queued < row->groups / 3 + TD_WARP || row->edited || !row->input.packed || row->skew ||
        scale.coarse != 1)
        return 0;
    /* Only in the group of range.lo's own id does a value not decide. */
    const uint32_t id = td_rank_id(range.lo, row->flip);
    const uint32_t split =
        TD_MIN((TD_MAX(id, row->first_id) - row->first_id) / TD_GROUP, whole - 1);
    float before, after;
    td_value_decides(row, split - (split > 0), range, &before);
    td_value_decides(row, split + 1, range, &after);
    double mine;
#define TD_WEIGH(type)                                                                     \
    (scale.logits ? td_weigh_as<type, true>(row->input.data, whole, split, before, after,  \
                                            scale.max, scale.fine)                         \
                  : td_weigh_as<type, false>(row->input.data, whole, split, before, after, \
                                             scale.max, scale.fine))
    if (row->input.type == TD_FLOAT32)
        mine = TD_WEIGH(TD_FLOAT32);
    else if (row->input.type == TD_BFLOAT16)
        mine = TD_WEIGH(TD_BFLOAT16);
    else
        mine = TD_WEIGH(TD_FLOAT16);
#undef TD_WEIGH
    if (td_leads()) {
        row->queue[0] = split;
        row->queue[1] = whole;
    }
    *queued = whole < row->groups ? 2 : 1;
    return td_team_sum(mine);
}

#endif
