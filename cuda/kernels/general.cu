/* The kernel for every call: any layout, edit, filter and result. */
#define TD_SERVED TD_EVERYTHING
#define TD_NEAR_ORIGIN td_near

#include "kernels/quick.cuh"

#include "core/plan/plan.h"
#include "core/row/team.h"

static __global__ void __launch_bounds__(TD_MOST_THREADS)
    td_general(const __grid_constant__ td_grid grid, const __grid_constant__ td_plan plan) {
    td_copy_plan<1>(grid, plan, threadIdx.x, blockDim.x);
    td_take_turn(grid);
    /* Crews are fewer than shares of rows only to save workspace. */
    for (uint32_t task = td_cluster_number(); task < plan.row_count * plan.shares;
         task += td_cluster_count()) {
        __syncthreads(); /* all are done with any earlier share */
        if (td_leads())
            td_my_row.share = task % plan.shares;
        td_summarise_row(grid, task / plan.shares);
        td_finish_quickly();
        td_continue_text(grid);
    }
}

const void *td_general_kernel(void) {
    return (const void *)td_general;
}
