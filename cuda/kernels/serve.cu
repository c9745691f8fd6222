/* The kernel for what a server or a rollout asks at every step. Each row takes its own route. */
#define TD_SERVED TD_SERVE_SERVES

#include "kernels/lean.cuh"

#include "kernels/quick.cuh"

#include "core/plan/plan.h"

static __global__ void __launch_bounds__(TD_MOST_THREADS)
    td_serve(const __grid_constant__ td_grid grid, const __grid_constant__ td_plan plan) {
    td_copy_plan<1>(grid, plan, threadIdx.x, blockDim.x);
    td_take_turn(grid);
    td_summarise_row(grid, td_cluster_number());
    td_finish_quickly();
}

const void *td_serve_kernel(void) {
    return (const void *)td_serve;
}
