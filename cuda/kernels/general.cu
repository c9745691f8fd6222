/* The kernel for every call: any layout, edit, filter and result. */
#define TD_SERVED TD_EVERYTHING
#define TD_NEAR_ORIGIN td_near

#include "kernels/quick.cuh"

#include "core/plan/plan.h"

static __global__ void __launch_bounds__(TD_MOST_THREADS)
    td_general(const __grid_constant__ td_grid grid, const __grid_constant__ td_plan plan) {
    td_copy_plan<1>(grid, plan, threadIdx.x, blockDim.x);
    td_take_turn(grid);
    /* Crews are fewer than rows only to save workspace. */
    for (uint32_t number = td_cluster_number(); number < plan.row_count;
         number += td_cluster_count()) {
        td_summarise_row(grid, number);
        td_finish_quickly();
    }
}

const void *td_general_kernel(void) {
    return (const void *)td_general;
}
