/* The kernel for short rows in bulk, which has no summary. Each warp of a block settles a row
 * alone, or all share a wide one.
 *
 * A warp's part of near memory is its td_row, which has no views and no scratch, and then its list
 * of slots. A bad row, or one with extreme settings, is left to the block's usual steps, with
 * nothing written. */
#define TD_SERVED TD_BULK_SERVES
#define TD_DRAWS_ROUGHLY 0 /* for the few rows that are left, it is not worth its size */

#include "kernels/lean.cuh"

#include "bulk/draw.cuh"
#include "bulk/held.cuh"
#include "bulk/report.cuh"
#include "kernels/steps.cuh"
#include "routes/route.cuh"

#include "core/base/portable.h"
#include "core/base/rank.h"
#include "core/finish.h"
#include "core/plan/features.h"
#include "core/plan/plan.h"
#include "core/plan/rules.h"
#include "core/plan/settle.h"
#include "core/row/row.h"
#include "core/row/team.h"
#include "core/select/narrow.h"
#include "core/summary/summary.h"

static_assert(sizeof(td_row) <= TD_ROW_BYTES, "a warp has room for it");

/* For a row whose first `columns` are fetched. */
TD_INLINE bool td_settle_held(td_held &held, const td_plan *plan, uint32_t number,
                              uint32_t columns) {
    td_row *row = (td_row *)(td_near + td_uniform_warp() * td_bulk_bytes(plan));
    td_open_in_warp(number, row);
    __syncwarp(); /* it is open */
    td_unpack_held(held);
    if (row->count < columns)
        td_keep_held(held, td_held_before(held, row->skew + row->count));
    td_find_held_max(held, row->logits);
    const float max = td_held_max(held);
    const bool greedy = TD_ON(row, GREEDY);
    if (td_is_bad(row, max) || !(greedy || td_cuts_are_plain(row)) ||
        !td_is_moderate(row->logits ? td_temperature(&row->settings) : max))
        return false;

    td_held_totals totals = {1, 0, 1};
    if (td_has(row, TD_LOGPROBS & ~TD_F(KEPT_LOGPROBS)))
        totals = td_total_held(held, row, max);
    const td_rank winner = greedy ? td_greedy_held(held, row, max)
                                  : td_draw_held(held, row, (uint16_t *)(row + 1), max);
    if (winner == TD_NO_RANK)
        return false;
    if (TD_ON(row, KEPT_LOGPROBS) && !greedy)
        totals = td_total_held(held, row, max);
    if (td_held_slot(held, 0) > 0) /* one thread writes */
        return true;
    td_report_held(plan, row, winner, max, totals);
    if (plan->trial.counts) {
        td_count_one(&plan->trial.counts[TD_ROUTE_bulk]);
        td_count_one(&plan->trial.counts[TD_ROUTE_held]);
    }
    return true;
}

TD_NOINLINE void td_settle_left_row(const td_grid &grid, uint32_t number) {
    td_summarise_row(grid, number);
    td_finish(&td_my_row);
}

static __global__ void __launch_bounds__(TD_MOST_THREADS)
    td_bulk(const __grid_constant__ td_grid grid, const __grid_constant__ td_plan plan) {
    static __shared__ uint32_t left; /* a bit for each of the block's rows */
    const uint32_t rows = td_is_wide(&plan) ? 1 : td_warps(), mine = td_uniform_warp() & (rows - 1);
    const uint32_t number = blockIdx.x * rows + mine;
    uint32_t index[TD_ROW_AXES];
    td_held held;
    td_row_index(&plan, TD_MIN(number, plan.row_count - 1), index);
    td_take_turn(grid);
    const bool skipped = td_is_skipped_early(grid, TD_MIN(number, plan.row_count - 1));
    if (!skipped)
        td_fetch_held(held, &plan, td_array_item(&plan.input, index, 0), grid.count);
    td_copy_plan<1>(grid, plan, threadIdx.x, blockDim.x);
    if (td_leads())
        left = 0;
    __syncthreads(); /* the plan is there */
    const bool exists = number < plan.row_count, leads = exists && td_warp() < rows;
    /* No call here: synccheck takes one for divergence at the next barrier. */
    if (skipped && leads && td_lane() == 0) {
        td_put_skipped_draws(&plan, index, 0, 1);
        td_clear_fault(&plan, number);
    }
    if (exists && !skipped && !td_settle_held(held, &plan, number, grid.count))
        td_atomic_or(&left, 1u << mine);
    __syncthreads(); /* all have tried */
    TD_EACH_BIT (i, left)
        td_settle_left_row(grid, blockIdx.x * rows + i);
    if (!grid.has_texts)
        return;
    __syncthreads(); /* the results are written */
    if (leads)
        td_settle_text(&td_my_plan, number);
}

const void *td_bulk_kernel(void) {
    return (const void *)td_bulk;
}
