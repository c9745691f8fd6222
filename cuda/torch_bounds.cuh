/* torch's CUDA noise for a row with no filter, in which nearly every token can win. The blocks that
 * share the row find each group's earliest arrival, so that the race can open few groups. */
#ifndef TD_CUDA_TORCH_BOUNDS_CUH
#define TD_CUDA_TORCH_BOUNDS_CUH

#include "team.cuh"

#include "core/race.h"

/* The slice's best token arrives before this, which leaves the far lighter ones no chance. */
#define TD_LATEST_ON_CUDA 23

TD_INLINE bool td_times_torch_groups(const td_plan *plan, const td_row *row) {
    const td_settings *settings = &row->settings;
    return plan->noise == TD_TORCH_CUDA && !row->greedy && settings->top_k <= 0 &&
           settings->top_p >= 1 && settings->min_p <= 0 && !td_research_is_on(settings) &&
           !row->ids.data && !plan->remembered && !plan->bias_ids.length;
}

/* For groups `start` to `end` - 1, which this block has summarised. Ends with no sync. */
TD_APART void td_time_torch_groups(const td_row *row, td_summary to, uint32_t start, uint32_t end) {
    float max = row->blank;
    __syncthreads(); /* the maxima are written */
    for (uint32_t g = start + threadIdx.x; g < end; g += blockDim.x)
        max = fmaxf(max, to.max[g]);
    max = td_team_max_float(max);
    const td_scale scale = td_make_scale(row->logits, max, td_temperature(&row->settings));
    const float hopeful =
        td_rank_value(td_weight_floor(scale, TD_EARLIEST_ON_CUDA / TD_LATEST_ON_CUDA));
    const td_torch_row torch = row->torch;
    const uint32_t first_id = row->first_id;
    for (uint32_t g = start + threadIdx.x / TD_PARTS; g < end; g += blockDim.x / TD_PARTS) {
        float earliest = INFINITY;
        if (to.max[g] >= hopeful) {
#pragma unroll 4
            for (int j = 0; j < TD_SPAN; j++)
                earliest = fminf(earliest, td_arrival_on_cuda(torch, first_id + td_slot(g, j)));
        }
        earliest = -td_group_max(-earliest);
        if (threadIdx.x % TD_PARTS == 0)
            to.bound[g] = earliest;
    }
}

#endif
