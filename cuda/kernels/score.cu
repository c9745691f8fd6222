/* The kernel that scores rows with no edit or filter, or gives their gradient. A block takes a row.
 * It has no summary and no scratch, and reads the plan where the launch left it. */
#define TD_SERVED TD_SCORE_SERVES

#include "kernels/lean.cuh"

#include "dispatch.h"
#include "score/backward.cuh"
#include "score/forward.cuh"
#include "score/items.cuh"
#include "team/floor.cuh"
#include "team/lists.cuh"
#include "team/read.cuh"
#include "team/team.cuh"

#include "core/output/score.h"
#include "core/plan/rules.h"
#include "core/plan/settle.h"
#include "core/row/open.h"

template <td_type type>
TD_INLINE void td_score_as(const td_grid &grid, const td_plan &plan, const uint32_t *index) {
    const td_items<type> items(td_array_item(&plan.input, index, 0), grid.count);
    const double inverse =
        plan.features & TD_F(RAW_LOGPROBS) ? 1 : 1 / (double)td_temperature(&plan.constants);
    if (plan.features & TD_F(GRADIENT))
        td_differentiate_in_one_pass(plan, index, items, inverse);
    else
        td_score_in_one_pass(plan, index, items, inverse);
}

static __global__ void __launch_bounds__(TD_MOST_THREADS, 2)
    td_score_rows(const __grid_constant__ td_grid grid, const __grid_constant__ td_plan plan) {
    uint32_t index[TD_ROW_AXES];
    td_row_index(&plan, blockIdx.x, index);
    td_await_previous();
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
