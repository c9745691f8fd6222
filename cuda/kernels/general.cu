/* The kernel for every call: any layout, edit, filter and result. */
#define TD_SERVED TD_EVERYTHING
#define TD_NEAR_ORIGIN td_near

#include "dispatch.h"
#include "kernels/quick.cuh"

#include "core/plan/plan.h"
#include "core/row/team.h"

TD_INLINE bool td_is_left(const td_plan &plan, uint32_t number) {
    uint32_t index[TD_ROW_AXES];
    td_row_index(&plan, number, index);
    return td_load_bits(td_array_item(&plan.logprob, index, 0), 4) == TD_LEFT_ROW;
}

static __global__ void __launch_bounds__(TD_MOST_THREADS)
    td_general(const __grid_constant__ td_grid grid, const __grid_constant__ td_plan plan) {
    td_copy_plan<1>(grid, plan, threadIdx.x, blockDim.x);
    td_take_turn(grid);
    /* Crews are fewer than shares of rows only to save workspace. */
    for (uint32_t task = td_cluster_number(); task < plan.row_count * plan.shares;
         task += td_cluster_count()) {
        if (grid.leaves_rows && !td_is_left(plan, task))
            continue;
        __syncthreads(); /* all are done with any earlier share */
        if (td_leads())
            td_my_row.share = task % plan.shares;
        td_summarise_row(grid, task / plan.shares);
        td_finish_quickly();
    }
}

const void *td_general_kernel(void) {
    return (const void *)td_general;
}
