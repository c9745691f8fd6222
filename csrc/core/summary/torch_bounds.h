/* torch's noise for a row with no filter, in which nearly every token can win. A lean loop finds
 * each group's earliest arrival, so that the race can open few groups. */
#ifndef TD_CORE_SUMMARY_TORCH_BOUNDS_H
#define TD_CORE_SUMMARY_TORCH_BOUNDS_H

#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/torch_noise.h"
#include "core/row/weight.h"

#define TD_LATEST_OF_TORCH 37 /* no arrival is later */

TD_INLINE bool td_times_torch_groups(const td_row *row) {
    const td_features served = TD_F(TORCH_NOISE) | TD_F(MIN_KEEP) | TD_ORDERS | TD_TIE_RULES |
                               TD_MASKS | TD_PATCHES | TD_F(DENSE_BIAS) | TD_LOGPROBS | TD_SOURCES |
                               TD_F(EXACT);
    return TD_ON(row, TORCH_NOISE) && td_has_only(row, served);
}

/* No later than the arrival of any token in this member's span of group g. */
TD_INLINE float td_earliest_in_span(const td_row *row, uint32_t g) {
    const uint32_t first_id = row->first_id;
    if (row->plan->torch.source == TD_TORCH_CUDA) {
        const td_torch_row torch = row->torch;
        float earliest = INFINITY;
        for (int j = 0; j < TD_SPAN; j++) {
            const float arrival = td_arrival_on_cuda(torch, first_id + td_slot(g, j), 0);
            earliest = TD_MIN(earliest, arrival);
        }
        return earliest;
    }
    if (!td_group_is_whole(row, g))
        return 0;
    const char *words = td_twisted_words(row, first_id + g * TD_GROUP);
    uint32_t least = UINT32_MAX;
    TD_EACH_ITEM (j, reduction(min : least)) {
        const uint32_t high = td_high_bits(words + (size_t)8 * td_slot(0, j));
        least = TD_MIN(least, high);
    }
    return (float)least * 0x1p-21f;
}

/* A team's own, for a slice that is summarised. Its best token leaves the far lighter ones no
 * chance. */
TD_NOINLINE void td_time_torch_groups(td_row *row) {
    const float *maxima = row->scratch.max;
    td_vec best = td_vec_splat(row->blank);
    TD_EACH_GROUP (g, row)
        best = td_vec_max(best, td_vec_load(maxima + g));
    const td_scale scale = td_draw_scale(row, td_team_max_float(td_vec_fold_max(best)));
    const float hopeful =
        td_rank_value(td_weight_floor(scale, td_earliest_of_torch(row) / TD_LATEST_OF_TORCH));
    TD_EACH_SLICED (g, row) {
        const float mine = maxima[g] >= hopeful ? td_earliest_in_span(row, g) : INFINITY;
        const float earliest = -td_group_max(-mine);
        if (td_member() % TD_PARTS == 0)
            row->scratch.bound[g] = earliest;
    }
    if (td_leads())
        row->timed = true;
    td_team_sync();
}

#endif
