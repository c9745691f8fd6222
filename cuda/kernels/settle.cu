/* The kernel that follows another in `verify`, with a thread for each sequence. */
#include "dispatch.h"
#include "team/machine.cuh"

#include "core/plan/settle.h"

static __global__ void td_settle(const __grid_constant__ td_plan plan) {
    const uint64_t number = (uint64_t)(blockIdx.x * blockDim.x + threadIdx.x) * plan.rows[0];
    td_await_previous();
    if (number < plan.row_count && !td_settle_sequence(&plan, (uint32_t)number) && plan.any_bad)
        *(volatile int32_t *)plan.any_bad = 1;
}

const void *td_settle_kernel(void) {
    return (const void *)td_settle;
}
