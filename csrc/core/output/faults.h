/* The end of a row: a bad one's results and fault, a skipped one's results, or a good one's step.
 */
#ifndef TD_CORE_OUTPUT_FAULTS_H
#define TD_CORE_OUTPUT_FAULTS_H

#include "core/draw/drafts.h"
#include "core/output/filtered.h"
#include "core/output/logprobs.h"
#include "core/output/score.h"
#include "core/plan/settle.h"
#include "core/row/open.h"
#include "core/row/put.h"
#include "core/row/span.h"
#include "core/row/team.h"

/* For a row that is refused. */
TD_INLINE td_fault td_setting_fault(const td_row *row) {
    const td_plan *plan = row->plan;
    td_fault fault = {TD_CAUSE_LAST_STEP, 0, (double)row->settings.step};
    for (uint32_t i = plan->row_settings; i-- > 0;) {
        const td_row_setting *each = &plan->per_row[i];
        td_value value = {0};
        if (td_read_row_setting(plan, row->index, i, &value))
            continue;
        fault.cause = TD_CAUSE_SETTING;
        fault.where = each->where;
        fault.value = each->type == TD_INDEX
                          ? (double)value.integer
                          : td_load_double(td_setting_item(each, row->index), (td_type)each->type);
    }
    return fault;
}

/* The first id that is refused or else the first bad value, for a row whose max is +inf. */
TD_NOINLINE td_fault td_find_fault(td_row *row) {
    int64_t first = INT64_MAX;
    TD_SHARE (column, TD_ON(row, IDS) ? row->count : 0) {
        if (!td_may_list(row, td_listed_id(row, column)))
            first = TD_MIN(first, column);
    }
    first = ~td_team_max(~first);
    if (first != INT64_MAX) {
        td_fault fault = {TD_CAUSE_ID, (int32_t)first, (double)td_listed_id(row, (uint32_t)first)};
        return fault;
    }
    uint32_t queued = td_queue(row, row->scratch.max, INFINITY);
    TD_EACH_QUEUED (g, row, TD_MIN(queued, 1)) {
        float buffer[TD_SPAN];
        const float *span = td_read_span(row, g, buffer);
        TD_EACH_BIT (j, (~td_reach(span, row->blank) | td_reach(span, INFINITY)) & TD_WHOLE_SPAN) {
            int64_t found =
                (int64_t)td_column_of(row, g, j) << 32 | td_float_bits(td_pick(span, j));
            first = TD_MIN(first, found);
        }
    }
    first = ~td_crew_max(~first);
    td_fault fault = {TD_CAUSE_VALUE, (int32_t)(first >> 32), td_bits_float((uint32_t)first)};
    return fault;
}

TD_NOINLINE void td_finish_bad_row(td_row *row, float max) {
    const td_plan *plan = row->plan;
    td_fault fault = {TD_CAUSE_EMPTY, 0, 0};
    if (plan->faults && TD_ON(row, REFUSED))
        fault = td_setting_fault(row);
    else if (plan->faults && max > FLT_MAX)
        fault = td_find_fault(row);
    else if (plan->faults && max > row->blank && TD_ON(row, DRAFT_PROBS))
        fault = td_find_draft_fault(row);
    const td_stretch draws = td_my_share(row, (uint32_t)plan->tokens.length);
    TD_SHARE_RESULTS (draw, draws)
        td_put_integer(&row->tokens, draw, -1);
    if (TD_ON(row, SCORE))
        td_score_nothing(row);
    else if (td_has(row, TD_LOGPROBS))
        td_report_nothing(row);
    if (TD_ON(row, FILTERED))
        td_fill_filtered(row, NAN);
    if (td_writes() && plan->faults)
        plan->faults[row->number] = fault;
    if (td_writes() && plan->any_bad && !TD_ON(row, DRAFTS)) /* the position may not be reached */
        td_raise_flag(plan->any_bad);
}

TD_NOINLINE void td_finish_skipped_row(const td_row *row) {
    if (TD_ON(row, FILTERED))
        td_fill_filtered(row, row->blank);
    if (td_team() > 0 || !td_is_first_share(row))
        return;
    if (TD_ON(row, SCORE)) {
        td_score_nothing(row);
    } else {
        td_put_skipped_draws(row->plan, row->index, td_member(), td_members());
        td_put_skipped_top(row->plan, row->index, td_member(), td_members());
    }
    if (td_leads())
        td_clear_fault(row->plan, row->number);
}

/* The end of a good row, for the one member that writes it. */
TD_INLINE void td_close_alone(const td_plan *plan, const td_row *row) {
    td_clear_fault(plan, row->number);
    if (plan->advance == TD_ADVANCE_GOOD_ROWS && !td_has(row, TD_SETTLED_LATER))
        td_put_step(plan, row->index, row->settings.step + 1);
}

TD_INLINE void td_close(const td_plan *plan, const td_row *row) {
    if (td_writes())
        td_close_alone(plan, row);
}

#endif
