/* The kernel that follows another where a step must wait for several crews. It has a thread for
 * each sequence of `verify`, or for each row that is shared. */
#include "dispatch.h"
#include "team/machine.cuh"

#include "core/plan/settle.h"

static __global__ void td_settle(const __grid_constant__ td_plan plan) {
    const uint64_t number =
        (uint64_t)(blockIdx.x * blockDim.x + threadIdx.x) * td_settled_together(&plan);
    td_await_previous();
    if (number >= plan.row_count)
        return;
    if (!td_verifies(&plan))
        td_settle_shares(&plan, (uint32_t)number);
    else if (!td_settle_sequence(&plan, (uint32_t)number) && plan.any_bad)
        *(volatile int32_t *)plan.any_bad = 1;
}

const void *td_settle_kernel(void) {
    return (const void *)td_settle;
}
