/* One copy of the row's code is compiled for each instruction set. */
#ifndef TD_CPU_ISA_H
#define TD_CPU_ISA_H

#include "core/plan/plan.h"

#define TD_SHORT_MOST 8192 /* columns of a call whose rows may take cpu/short.h */

/* The length of each of a lineup's five arrays. */
static inline size_t td_lineup_places(const td_plan *plan) {
    const size_t columns = (size_t)plan->input.length;
    return columns <= TD_SHORT_MOST ? ((columns + columns / TD_GROUP) / TD_GROUP + 2) * TD_GROUP
                                    : 0;
}

/* The same of a pile's two. Typical sampling takes a third. */
static inline size_t td_pile_places(const td_plan *plan) {
    const size_t columns = (size_t)plan->input.length;
    const bool cuts =
        plan->features & (TD_F(TOP_K) | TD_F(TOP_P) | TD_F(TYPICAL)) || plan->top_ids.length;
    const size_t most = TD_MIN(16384 + columns / 4, 262144);
    return cuts ? (TD_MIN(columns, most) / TD_GROUP + 3) * TD_GROUP : 0;
}

static inline size_t td_timetable_places(const td_plan *plan) {
    const size_t groups = TD_MIN((size_t)plan->input.length, 65536);
    return plan->features & TD_F(IDS) ? (groups / TD_GROUP + 2) * TD_GROUP : 0;
}

/* The CPU's shortcuts take turns in this much room, after the core's scratch. */
static inline size_t td_room_bytes(const td_plan *plan) {
    const size_t piled = (plan->features & TD_F(TYPICAL) ? 3 : 2) * td_pile_places(plan);
    const size_t listed = (size_t)TD_MIN(plan->top_ids.length, plan->input.length);
    const size_t sorted = 2 * (listed / TD_GROUP + 1) * TD_GROUP;
    return sizeof(float) * TD_MAX(TD_MAX(5 * td_lineup_places(plan), piled),
                                  TD_MAX(td_timetable_places(plan), sorted));
}

static inline size_t td_worker_bytes(const td_plan *plan) {
    return plan->layout.near_bytes + td_room_bytes(plan);
}

/* Runs rows `start` to `end` - 1 in an aligned workspace. False if one of them is bad. */
typedef bool td_run_rows(const td_plan *plan, char *workspace, uint32_t start, uint32_t end);

td_run_rows td_run_rows_scalar, td_run_rows_avx2, td_run_rows_avx512, td_run_rows_neon;

/* NULL if this processor or build lacks the instruction set. */
td_run_rows *td_isa_runner(td_isa isa);

#endif
