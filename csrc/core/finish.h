/* The general finish: all that follows a row's summary, on every back end. */
#ifndef TD_CORE_FINISH_H
#define TD_CORE_FINISH_H

#include "core/draw/distinct.h"
#include "core/draw/drafts.h"
#include "core/draw/draw.h"
#include "core/filters/chain.h"
#include "core/output/faults.h"
#include "core/output/filtered.h"
#include "core/output/logprobs.h"
#include "core/output/score.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/summary/ids.h"
#include "core/summary/summary.h"
#include "core/summary/torch_bounds.h"

/* For a row in which min_tokens may have banned the last candidate. Returns its new max. */
TD_NOINLINE float td_allow_stop_tokens(td_row *row) {
    td_team_sync(); /* all have seen the row as it was */
    if (td_leads()) {
        row->features &= ~TD_F(MIN_TOKENS);
        row->tallied = row->tallied && row->features & TD_F(RAW_LOGPROBS);
    }
    td_team_sync();
    td_value_patches_again(row);
    td_summarise(row, td_first_group(row), row->slice.end);
    td_team_sync();
    return td_row_max(row);
}

/* Takes a row that is open, patched and summarised, and writes its results. False for a bad row.
 * Ends with no sync. */
TD_INLINE bool td_finish(td_row *row) {
    if (TD_ON(row, SKIP)) {
        td_finish_skipped_row(row);
        return true;
    }
    td_note_route(row, TD_ROUTE_finish);
    if (TD_ON(row, IDS))
        td_check_ids(row);
    const bool draft_is_bad = TD_ON(row, DRAFT_PROBS) && !td_sum_draft_probs(row);
    float max = td_row_max(row);
    if (TD_ON(row, MIN_TOKENS) && max <= row->blank && row->count)
        max = td_allow_stop_tokens(row);
    if (td_is_bad(row, max) || draft_is_bad) {
        td_finish_bad_row(row, max);
        return false;
    }
    if (TD_ON(row, SCORE) && (max = td_start_scores(row, max)) > FLT_MAX) {
        td_close(row->plan, row);
        return true;
    }
    if (TD_ON(row, FILTERED)) /* first, so that the stores travel meanwhile */
        td_fill_filtered(row, row->blank);

    td_scale scale = td_filter_scale(row, max);
    td_filtered filtered = td_filter(row, td_candidates(row, max), scale);
    if (TD_ON(row, TEMPERATURE_LAST) || filtered.kept.max != max)
        scale = td_draw_scale(row, filtered.kept.max);

    td_rank drawn = TD_NO_RANK;
    if (TD_ON(row, FILTERED)) {
        td_report_filtered(row, filtered.kept, scale);
    } else if (TD_ON(row, SCORE)) {
        td_end_scores(row, filtered.kept);
    } else if (TD_ON(row, DRAFT_PROBS)) {
        drawn = td_accept_or_redraw(row, filtered.kept, scale);
        filtered.kept = td_is_listed(filtered.kept) ? filtered.kept : td_unlisted(filtered.kept);
    } else if (TD_ON(row, DISTINCT)) {
        filtered.kept = td_draw_distinct(row, filtered.kept, scale);
    } else {
        if (td_times_torch_groups(row) && !td_is_listed(filtered.kept))
            td_time_torch_groups(row);
        drawn = td_draw(row, &filtered, scale);
    }
    if (td_has(row, TD_LOGPROBS) && !TD_ON(row, SCORE))
        td_report(row, filtered.kept, max, drawn);
    td_close(row->plan, row);
    return true;
}

#endif
