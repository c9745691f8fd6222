/* Patches a row that is summarised already, and mends the summary. */
#ifndef TD_CPU_PENALTIES_H
#define TD_CPU_PENALTIES_H

#include "core/edits/logit.h"
#include "core/edits/patches.h"
#include "core/row/team.h"
#include "core/summary/summary.h"
#include "cpu/chains.h"

/* Where patches only lower and there are no masses, a group needs mending only if its max is
 * touched. */
TD_INLINE bool td_can_mend_lazily(const td_row *row) {
    return td_has_only(row, TD_AS_GIVEN | TD_HISTORY_EDITS | TD_LIST_EDITS | TD_MASKS) &&
           !row->weighed && td_penalties_lower(&row->settings);
}

TD_INLINE void td_mend_summary(td_row *row, bool lazily) {
    if (lazily) {
        td_summarise_marked(row, row->scratch.stale, 1);
        return;
    }
    const td_summariser how = td_make_summariser(row);
    for (uint32_t g = 0; g < row->groups; g++) {
        if (td_touched_in(&row->scratch, g) || td_has_twins(row))
            td_summarise_group(row, how, g);
    }
}

TD_NOINLINE void td_patch_row(td_row *row) {
    const bool lazily = td_can_mend_lazily(row);
    if (td_patch_by_chains(row))
        td_note_route(row, TD_ROUTE_best_patched);
    else if (td_build_patches(row, lazily))
        td_mend_summary(row, lazily);
}

/* Each read works them out. */
TD_INLINE void td_value_patches_again(td_row *row) {
    (void)row;
}

#endif
