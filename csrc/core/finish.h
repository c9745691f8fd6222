/* The general finish: all that follows a row's summary, on every back end. */
#ifndef TD_CORE_FINISH_H
#define TD_CORE_FINISH_H

#include "core/draw/drafts.h"
#include "core/draw/draw.h"
#include "core/filters/chain.h"
#include "core/output/faults.h"
#include "core/output/filtered.h"
#include "core/output/logprobs.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/summary/ids.h"
#include "core/summary/summary.h"
#include "core/summary/torch_bounds.h"

/* Takes a row that is open, patched and summarised, and writes its results. False for a bad row.
 * Ends with no sync. */
TD_INLINE bool td_finish(td_row *row) {
    td_note_route(row, TD_ROUTE_finish);
    if (TD_ON(row, IDS))
        td_check_ids(row);
    const bool draft_is_bad = TD_ON(row, DRAFT_PROBS) && !td_sum_draft_probs(row);
    const float max = td_row_max(row);
    if (td_is_bad(row, max) || draft_is_bad) {
        td_finish_bad_row(row, max);
        return false;
    }
    if (TD_ON(row, FILTERED)) /* first, so that the stores travel meanwhile */
        td_fill_filtered(row, row->blank);

    td_scale scale = td_filter_scale(row, max);
    td_filtered filtered = td_filter(row, td_candidates(row, max), scale);
    if (TD_ON(row, TEMPERATURE_LAST) || filtered.kept.max != max)
        scale = td_draw_scale(row, filtered.kept.max);

    if (TD_ON(row, FILTERED)) {
        td_report_filtered(row, filtered.kept, scale);
    } else if (TD_ON(row, DRAFT_PROBS)) {
        td_accept_or_redraw(row, filtered.kept, scale);
    } else {
        if (td_times_torch_groups(row) && !td_is_listed(filtered.kept))
            td_time_torch_groups(row);
        const td_rank drawn = td_draw(row, &filtered, scale);
        if (td_has(row, TD_LOGPROBS))
            td_report(row, filtered.kept, max, drawn);
    }
    td_close(row->plan, row);
    return true;
}

#endif
