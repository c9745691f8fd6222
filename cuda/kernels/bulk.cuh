/* The route for short rows in bulk: each warp of a block settles a row alone, with no summary.
 *
 * A warp's part of near memory is its td_row, which has no views and no scratch, and then its list
 * of slots. It leaves a bad row, or one with extreme settings, to the whole block, having written
 * nothing. */
#ifndef TD_CUDA_KERNELS_BULK_CUH
#define TD_CUDA_KERNELS_BULK_CUH

#include "bulk/draw.cuh"
#include "bulk/held.cuh"
#include "bulk/report.cuh"
#include "kernels/steps.cuh"
#include "routes/route.cuh"

TD_INLINE bool td_settle_in_warp(const td_plan *plan, uint32_t number) {
    td_row *row = (td_row *)(td_near + td_warp() * td_bulk_bytes(plan));
    const uint32_t columns = (uint32_t)TD_MIN(plan->constants.count, plan->input.length);
    uint32_t index[TD_ROW_AXES];
    td_held held;
    td_row_index(plan, number, index);
    td_fetch_held(held, plan, td_array_item(&plan->input, index, 0), columns);
    td_open_in_warp(number, row);
    __syncwarp(); /* it is open */
    td_unpack_held(held);
    if (row->count < columns)
        td_keep_held(held, td_held_before(row->skew + row->count));
    td_find_held_max(held, row->logits);
    const float max = td_warp_max(held.max);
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
    if (td_lane() == 0)
        td_report_held(plan, row, winner, max, totals);
    if (td_lane() == 0 && plan->trial.counts) {
        td_count_one(&plan->trial.counts[TD_ROUTE_serve]);
        td_count_one(&plan->trial.counts[TD_ROUTE_bulk]);
    }
    return true;
}

/* Once the plan is copied. Returns a bit for each of the block's rows that is left. */
TD_NOINLINE uint32_t td_settle_in_bulk(void) {
    static __shared__ uint32_t left;
    const uint32_t number = blockIdx.x * td_warps() + td_warp();
    if (td_leads())
        left = 0;
    __syncthreads(); /* the plan is there */
    if (number < td_my_plan.row_count && !td_settle_in_warp(&td_my_plan, number) && td_lane() == 0)
        td_atomic_or(&left, 1u << td_warp());
    __syncthreads(); /* all have tried */
    return left;
}

#endif
