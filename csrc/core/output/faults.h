/* The end of a row: a bad one's results and fault, or a good one's step. */
#ifndef TD_CORE_OUTPUT_FAULTS_H
#define TD_CORE_OUTPUT_FAULTS_H

#include "core/draw/drafts.h"
#include "core/edits/read.h"
#include "core/output/filtered.h"
#include "core/output/logprobs.h"
#include "core/plan/settle.h"
#include "core/row/put.h"
#include "core/row/span.h"
#include "core/row/team.h"

TD_INLINE td_fault td_setting_fault(const td_row *row) {
    int i = 0;
    while (!row->refused[i])
        i++;
    const td_row_setting *column = &row->plan->per_row[i];
    td_fault fault = {TD_CAUSE_SETTING, column->where, (double)row->settings.all[i].integer};
    if (column->type != TD_INDEX)
        fault.value = td_load_double(td_setting_item(column, row->index), column->type);
    return fault;
}

/* The first id that is refused or else the first bad value, for a row whose max is +inf. */
TD_NOINLINE td_fault td_find_fault(td_row *row) {
    int64_t first = INT64_MAX;
    TD_SHARE (column, row->ids.data ? row->count : 0) {
        if (!td_may_list(row, td_listed_id(row, column)))
            first = TD_MIN(first, column);
    }
    first = ~td_team_max(~first);
    if (first != INT64_MAX) {
        td_fault fault = {TD_CAUSE_ID, (int32_t)first, (double)td_listed_id(row, (uint32_t)first)};
        return fault;
    }
    uint32_t queued = td_queue(row, row->summary.max, INFINITY);
    TD_EACH_QUEUED (g, row, TD_MIN(queued, 1)) {
        float buffer[TD_SPAN];
        const float *span = td_read_span(row, g, buffer);
        TD_EACH_BIT (j, (~td_reach(span, row->blank) | td_reach(span, INFINITY)) & TD_WHOLE_SPAN) {
            int64_t found =
                (int64_t)td_column_of(row, g, j) << 32 | td_float_bits(td_pick(span, j));
            first = TD_MIN(first, found);
        }
    }
    first = ~td_team_max(~first);
    td_fault fault = {TD_CAUSE_VALUE, (int32_t)(first >> 32), td_bits_float((uint32_t)first)};
    return fault;
}

TD_NOINLINE void td_finish_bad_row(td_row *row, float max) {
    const td_plan *plan = row->plan;
    td_fault fault = row->fault;
    if (fault.cause == TD_CAUSE_SETTING)
        fault = td_setting_fault(row);
    if (!fault.cause)
        fault.cause = TD_CAUSE_EMPTY;
    if (max > row->blank && plan->faults)
        fault = max > FLT_MAX ? td_find_fault(row) : td_find_draft_fault(row);
    TD_SHARE (draw, (uint32_t)plan->tokens.length)
        td_put_integer(row, &plan->tokens, draw, -1);
    td_report_nothing(row);
    td_fill_filtered(row, NAN);
    if (td_leads() && plan->faults)
        plan->faults[row->number] = fault;
    if (td_leads() && plan->any_bad && !plan->verify) /* the position may not be reached */
        td_raise_flag(plan->any_bad);
}

TD_INLINE bool td_is_bad(const td_row *row, float max) {
    return max > FLT_MAX || max <= row->blank;
}

/* The end of a good row. */
TD_INLINE void td_close(const td_plan *plan, const td_row *row) {
    if (td_leads() && plan->faults)
        plan->faults[row->number] = row->fault;
    if (td_leads() && plan->advance == TD_ADVANCE_GOOD_ROWS && !plan->verify)
        td_put_step(plan, row->index, row->settings.step + 1);
}

#endif
