/* The kernel that scores rows with no edit, or gives their gradient. A block takes a row. It has no
 * summary, and reads the plan where the launch left it. Where rows have filters or settings of
 * their own, it may leave some to the general kernel. */
#define TD_SERVED TD_MEMO_SERVES

#include "kernels/lean.cuh"

#include "dispatch.h"
#include "score/backward.cuh"
#include "score/counts.cuh"
#include "score/forward.cuh"
#include "score/items.cuh"
#include "score/results.cuh"
#include "team/floor.cuh"
#include "team/lists.cuh"
#include "team/read.cuh"
#include "team/team.cuh"

#include "core/output/score.h"
#include "core/plan/rules.h"
#include "core/plan/settle.h"
#include "core/row/open.h"

/* False if one of the row's settings is refused. */
TD_INLINE bool td_read_cuts(const td_plan &plan, const uint32_t *index, float *temperature,
                            td_cuts *cuts) {
    bool accepted = true;
    TD_ROLLED
    for (uint32_t i = 0; i < plan.row_settings; i++) {
        const int setting = plan.per_row[i].setting;
        td_value value = {0};
        accepted &= td_read_row_setting(&plan, index, i, &value);
        *temperature = setting == TD_SETTING_temperature ? value.real : *temperature;
        cuts->top_k = setting == TD_SETTING_top_k ? value.integer : cuts->top_k;
        cuts->top_p = setting == TD_SETTING_top_p ? value.real : cuts->top_p;
        cuts->min_p = setting == TD_SETTING_min_p ? value.real : cuts->min_p;
    }
    return accepted;
}

template <td_type type>
TD_INLINE void td_score_as(const td_grid &grid, const td_plan &plan, const uint32_t *index) {
    const td_items<type> items(td_array_item(&plan.input, index, 0), grid.count);
    if (plan.features & TD_F(GRADIENT))
        return td_differentiate_in_one_pass(plan, index, items);
    const bool kept = plan.features & TD_F(KEPT_LOGPROBS);
    float temperature = plan.constants.temperature;
    td_cuts cuts = {plan.constants.top_k, plan.constants.top_p, plan.constants.min_p};
    if (grid.leaves_rows && !td_read_cuts(plan, index, &temperature, &cuts))
        return td_leave_row(plan, index);
    if (plan.features & TD_F(RAW_LOGPROBS) || (!kept && temperature <= 0))
        temperature = 1;
    const bool filters = kept && (cuts.top_k > 0 || cuts.top_p < 1 || cuts.min_p > 0);
    if (!td_is_moderate(temperature) ||
        (filters && (type != TD_BFLOAT16 || cuts.top_p <= 0 || cuts.min_p > 1)))
        return td_leave_row(plan, index);
    if constexpr (type == TD_BFLOAT16) {
        if (filters)
            return td_score_by_counts(plan, index, items, temperature, cuts);
    }
    td_score_in_one_pass(plan, index, items, temperature);
}

static __global__ void __launch_bounds__(TD_MOST_THREADS, 2)
    td_score_rows(const __grid_constant__ td_grid grid, const __grid_constant__ td_plan plan) {
    uint32_t index[TD_ROW_AXES];
    td_row_index(&plan, blockIdx.x, index);
    if (td_leads() && plan.trial.counts)
        td_count_one(&plan.trial.counts[TD_ROUTE_score]);
    const bool differentiates = plan.features & TD_F(GRADIENT);
    const bool skipped = !differentiates && td_scores_only_padding(&plan, index);
    if (td_leads() && (differentiates || skipped))
        td_clear_fault(&plan, blockIdx.x);
    if (skipped)
        td_put_no_scores(&plan, index, true);
    else if (grid.type == TD_BFLOAT16)
        td_score_as<TD_BFLOAT16>(grid, plan, index);
    else if (grid.type == TD_FLOAT16)
        td_score_as<TD_FLOAT16>(grid, plan, index);
    else
        td_score_as<TD_FLOAT32>(grid, plan, index);
}

const void *td_score_kernel(void) {
    return (const void *)td_score_rows;
}
