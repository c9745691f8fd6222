/* What follows once all rows of a call have run: steps advance, and sequences end at their first
 * rejected draft. One thread does each of these alone. */
#ifndef TD_CORE_PLAN_SETTLE_H
#define TD_CORE_PLAN_SETTLE_H

#include "core/plan/plan.h"

TD_HOST_DEVICE void td_put_step(const td_plan *plan, const uint32_t *index, int64_t step) {
    const td_row_setting *steps = &plan->per_row[plan->step_at];
    td_store_bits((char *)td_setting_item(steps, index), td_type_size((td_type)steps->type),
                  (uint64_t)step);
}

/* Advances a row's step by 1, or a sequence's by what it emitted. */
TD_HOST_DEVICE void td_advance_step(const td_plan *plan, const uint32_t *index) {
    const td_row_setting *steps = &plan->per_row[plan->step_at];
    const int64_t by = td_verifies(plan) ? td_load_item(&plan->emitted, index, 0) : 1;
    td_put_step(plan, index,
                td_load_integer(td_setting_item(steps, index), (td_type)steps->type) + by);
}

/* The rows that have one step. */
TD_HOST_DEVICE uint32_t td_settled_together(const td_plan *plan) {
    return td_verifies(plan) ? plan->rows[0] : 1;
}

/* For a row that several crews have drawn from. */
TD_HOST_DEVICE void td_settle_shares(const td_plan *plan, uint32_t number) {
    uint32_t index[TD_ROW_AXES];
    td_row_index(plan, number, index);
    if (td_load_item(&plan->tokens, index, 0) >= 0)
        td_advance_step(plan, index);
}

/* The draft at a position, or -1 if it has none. */
TD_HOST_DEVICE int64_t td_draft_at(const td_plan *plan, const uint32_t *index) {
    return index[0] < plan->drafts.length ? td_load_item(&plan->drafts, index, index[0]) : -1;
}

/* For a position that has run. Under either rule, a draft is accepted if it is the token. */
TD_HOST_DEVICE bool td_accepted(const td_plan *plan, const uint32_t *index) {
    const int64_t token = td_load_item(&plan->tokens, index, 0);
    return (token >= 0) & (token == td_draft_at(plan, index));
}

/* Ends the sequence whose first row has this number. False if it reached a bad row. */
TD_HOST_DEVICE bool td_settle_sequence(const td_plan *plan, uint32_t number) {
    uint32_t index[TD_ROW_AXES];
    td_row_index(plan, number, index);
    while (td_accepted(plan, index))
        index[0]++;
    const uint32_t reached = index[0] + 1;
    const bool good = td_load_item(&plan->tokens, index, 0) >= 0;
    td_store_item(&plan->emitted, index, 0, good ? reached : 0);
    if (good && plan->advance == TD_ADVANCE_GOOD_ROWS)
        td_advance_step(plan, index);
    for (index[0] = good ? reached : 0; index[0] < plan->rows[0]; index[0]++) {
        td_store_item(&plan->tokens, index, 0, -1);
        if (plan->faults && index[0] >= reached)
            plan->faults[number + index[0]].cause = TD_CAUSE_NONE;
    }
    return good;
}

#endif
