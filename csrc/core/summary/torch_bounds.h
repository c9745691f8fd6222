/* torch's noise for a row with no filter, in which nearly every token can win. A lean loop finds
 * each group's earliest arrival, so that the race can open few groups. */
#ifndef TD_CORE_SUMMARY_TORCH_BOUNDS_H
#define TD_CORE_SUMMARY_TORCH_BOUNDS_H

#include "core/plan/rules.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/torch_noise.h"
#include "core/row/weight.h"

#define TD_LATEST_OF_TORCH 37 /* no arrival is later */

TD_INLINE bool td_times_torch_groups(const td_plan *plan, const td_row *row) {
    const td_settings *settings = &row->settings;
    return plan->noise != TD_OWN_NOISE && !row->greedy && settings->top_k <= 0 &&
           settings->top_p >= 1 && settings->min_p <= 0 && !td_research_is_on(settings) &&
           !row->ids.data && !plan->remembered && !plan->bias_ids.length;
}

/* No later than the arrival of any token in this member's span of group g. */
TD_INLINE float td_earliest_in_span(const td_row *row, uint32_t g) {
    const uint32_t first_id = row->first_id;
    if (row->noise == TD_TORCH_CUDA) {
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

/* For a stretch of groups that this team has summarised. Its best token leaves the far lighter ones
 * no chance. Ends with no sync. */
TD_NOINLINE void td_time_torch_groups(const td_row *row, td_summary to, td_stretch groups) {
    float max = row->blank;
    td_team_sync(); /* the maxima are written */
    for (uint32_t g = groups.start + td_member(); g < groups.end; g += td_members())
        max = TD_MAX(max, to.max[g]);
    max = td_team_max_float(max);
    const td_scale scale = td_make_scale(row->logits, max, td_temperature(&row->settings));
    const float hopeful =
        td_rank_value(td_weight_floor(scale, td_earliest_of_torch(row) / TD_LATEST_OF_TORCH));
    for (uint32_t g = groups.start + td_member() / TD_PARTS; g < groups.end;
         g += td_members() / TD_PARTS) {
        const float mine = to.max[g] >= hopeful ? td_earliest_in_span(row, g) : INFINITY;
        const float earliest = -td_group_max(-mine);
        if (td_member() % TD_PARTS == 0)
            to.bound[g] = earliest;
    }
}

#endif
