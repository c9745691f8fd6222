/* A kernel's finish: a quick route, or failing that the general finish, compiled
 * for the kernel's features alone and kept out of line. */
#ifndef TD_CUDA_KERNELS_QUICK_CUH
#define TD_CUDA_KERNELS_QUICK_CUH

#include "kernels/steps.cuh"
#include "routes/greedy.cuh"
#include "routes/race.cuh"
#include "routes/top_k.cuh"
#include "team/team.cuh"

#include "core/finish.h"
#include "core/output/faults.h"
#include "core/output/logprobs.h"
#include "core/row/put.h"

TD_NOINLINE void td_finish_apart(void) {
    __syncthreads(); /* a route that gave up is done with the shortlist */
    td_finish(&td_my_row);
}

TD_INLINE void td_finish_quickly(void) {
    td_row *row = &td_my_row;
    td_outcome outcome;
    td_route route = TD_ROUTE_finish;
    if (td_is_quick_greedy(row))
        route = td_quick_greedy(row, &outcome) ? TD_ROUTE_greedy : route;
    else if (td_is_quick_top_k(row))
        route = td_quick_top_k(row, &outcome) ? TD_ROUTE_top_k : route;
    else if (td_is_quick_race(row))
        route = td_quick_race(row, &outcome) ? TD_ROUTE_race : route;
    if (__builtin_expect(route == TD_ROUTE_finish, 0))
        return td_finish_apart();
    if (td_writes())
        td_put_token(row, 0, outcome.winner);
    td_close(&td_my_plan, row);
    td_note_route(&td_my_plan, route);
    if (td_has(row, TD_LOGPROBS))
        td_report(row, outcome.kept, outcome.kept.max, outcome.winner);
}

#endif
