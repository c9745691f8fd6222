/* Patching a row, and mending its summary, which was made without the patches. */
#ifndef TD_CORE_SUMMARY_MEND_H
#define TD_CORE_SUMMARY_MEND_H

#include "core/edits/history.h"
#include "core/edits/logit.h"
#include "core/edits/patches.h"
#include "core/edits/repeats.h"
#include "core/row/open.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/summary/summary.h"

/* After the walks. */
TD_INLINE void td_mend_summary(td_row *row, bool lazy, td_summary to, td_stretch groups) {
    if (td_leads())
        row->patched = row->edited = true;
    td_team_sync();
    if (lazy) {
        td_summarise_marked(row, row->summary.mass, INFINITY);
        return;
    }
    const td_summariser how = td_make_summariser(row, to);
    for (uint32_t g = groups.start + td_member() / TD_PARTS; g < groups.end;
         g += td_members() / TD_PARTS) {
        if (td_touched_in(&row->patches, g) || td_has_twins(row))
            td_summarise_group(row, how, g);
    }
    td_team_sync();
}

/* Of the summary, mends `groups` alone, which must be all unless the row is weighed. */
TD_NOINLINE void td_patch_part(td_row *row, td_summary summary, td_stretch groups) {
    td_window windows[2];
    td_penalty_windows(row, windows);
    const td_repeats repeats = row->repeats;
    const uint32_t recent = td_repeats_are_on(&row->settings) ? td_find_repeats(row) : 0;
    const td_view bias_ids = td_view_of(row, &row->plan->bias_ids);
    const td_view bias_values = td_view_of(row, &row->plan->bias_values);
    const uint32_t biased = (uint32_t)row->plan->bias_ids.length;
    if (windows[0].start == windows[0].end && windows[1].end == 0 && recent + biased == 0)
        return;

    const td_patcher to = td_start_patches(row);
    TD_WALK(windows, td_touch(&to, id));
    TD_SHARE (i, recent) {
        if (repeats.runs[i + 1])
            td_touch(&to, repeats.ids[i]);
    }
    TD_SHARE (i, biased)
        td_touch(&to, td_id_at(&bias_ids, i));
    td_number_patches(row, to);
    TD_WALK(windows, td_count_entry(&to, id, occurs));
    TD_SHARE (i, recent) {
        const uint32_t run = repeats.runs[i + 1];
        const uint32_t patch = run ? td_patch_named(&to, repeats.ids[i]) : TD_NO_SLOT;
        if (patch != TD_NO_SLOT)
            td_atomic_max(&to.patches.runs[patch], run);
    }
    if (biased)
        td_fill_biases(&to, bias_ids, bias_values, biased);
    td_mend_summary(row, to.lazy, summary, groups);
}

TD_INLINE void td_patch_row(td_row *row) {
    const td_stretch all = {0, row->groups};
    td_patch_part(row, row->summary, all);
}

TD_INLINE bool td_needs_patches(const td_plan *plan, const td_row *row) {
    return plan->edits && (plan->remembered || plan->bias_ids.length) && row->count &&
           !row->patched;
}

#endif
