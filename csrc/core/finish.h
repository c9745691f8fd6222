/* The finish: all that follows a row's summary, on every back end. */
#ifndef TD_CORE_FINISH_H
#define TD_CORE_FINISH_H

#include "core/draw/drafts.h"
#include "core/draw/draw.h"
#include "core/filters/chain.h"
#include "core/output/faults.h"
#include "core/output/filtered.h"
#include "core/output/logprobs.h"
#include "core/plan/plan.h"
#include "core/plan/rules.h"
#include "core/row/row.h"
#include "core/row/weight.h"
#include "core/select/select.h"
#include "core/summary/mend.h"
#include "core/summary/summary.h"
#include "core/summary/torch_bounds.h"

/* Takes a row that is open and summarised, less its patches, and writes its results. If it races,
 * or td_times_torch_groups says so, the summary also has the earliest arrivals of draw 0. False for
 * a bad row. Ends with no sync. */
TD_INLINE bool td_finish(const td_plan *plan, td_row *row) {
    if (td_needs_patches(plan, row))
        td_patch_row(row);
    const float max = td_row_max(row);
    if (td_is_bad(row, max) || td_draft_is_bad(row)) {
        td_finish_bad_row(row, max);
        return false;
    }

    /* With torch's noise, a token outside the nucleus would cost its arrival time. */
    const bool needs_kept =
        row->has_draft || row->noise != TD_OWN_NOISE ||
        (plan->reports && (plan->filtered.length || plan->logprobs_of == TD_OF_KEPT));
    td_scale scale = td_make_scale(row->logits, max, td_filter_temperature(plan, &row->settings));
    td_filtered filtered = td_filter(plan, row, td_candidates(row, max), scale,
                                     !needs_kept && plan->tokens.length <= TD_FEW_DRAWS);
    if (plan->order == TD_TEMPERATURE_LAST || filtered.kept.max != max)
        scale = td_make_scale(row->logits, filtered.kept.max, td_temperature(&row->settings));
    if (row->has_draft)
        td_accept_or_redraw(row, filtered.kept, scale);
    else
        td_draw(plan, row, filtered, scale, row->races || td_times_torch_groups(plan, row));
    if (plan->reports && plan->filtered.length)
        td_report_filtered(row, filtered.kept, scale);
    else if (plan->reports)
        td_report(row, filtered.kept, max);

    td_close(plan, row);
    return true;
}

#endif
