/* The ways in which a filter changes the kept set, with min_keep and the rule on ties. */
#ifndef TD_CORE_FILTERS_CUTS_H
#define TD_CORE_FILTERS_CUTS_H

#include "core/row/team.h"
#include "core/select/kept.h"
#include "core/select/select.h"
#include "core/select/sort.h"
#include "core/select/within.h"
#include "core/summary/summary.h"

/* Filters that need totals are quicker, and exact, on a list. */
TD_INLINE td_kept td_list_if_few(td_row *row, td_kept kept) {
    const bool few = row->count <= TD_SORT_BY_COUNTING || !td_covers_row(row, kept.range);
    return few ? td_try_listing(row, kept, row->list_size) : kept;
}

/* Where a filter that names `lo` cuts, after min_keep and the rule on ties. */
TD_INLINE td_rank td_spare(td_rank lo, td_rank guard, bool keep_ties) {
    lo = TD_MIN(lo, guard);
    return keep_ties ? td_ties_floor(lo) : lo;
}

/* The rank down to which min_keep protects tokens from a filter that keeps the best anyway. */
TD_INLINE td_rank td_guard(td_row *row, td_kept *kept) {
    return TD_ON(row, MIN_KEEP) ? td_select(row, kept, row->settings.min_keep) : INT64_MAX;
}

/* Keeps the first max(m, min_keep), or of a greedy row the first m. */
TD_NOINLINE td_kept td_keep_first(td_row *row, td_kept kept, int64_t m, bool keep_ties) {
    td_rank lo =
        td_select(row, &kept, TD_MAX(m, TD_ON(row, MIN_KEEP) ? row->settings.min_keep : 1));
    return td_cut(row, kept, td_spare(lo, INT64_MAX, keep_ties));
}

/* Keeps the tokens whose value reaches that of `lo`, its lowest rank. */
TD_NOINLINE td_kept td_keep_from(td_row *row, td_kept kept, td_rank lo) {
    const bool keep_ties = TD_ON(row, KEEP_TIES);
    if (lo > kept.range.hi)
        return td_keep_first(row, kept, 0, keep_ties);
    td_rank guard = td_guard(row, &kept);
    return td_cut(row, kept, td_spare(lo, guard, keep_ties));
}

/* Drops the tokens that rank above `hi`. That is done as an edit which bans them, so the kept set
 * still starts at the row's best token, as all that reads the summary assumes. If it `spares`,
 * those of row->spared stay. */
TD_NOINLINE td_kept td_drop_above(td_row *row, td_kept kept, td_rank hi, bool spares) {
    if (hi >= kept.range.hi)
        return kept;
    td_team_sync(); /* members may still be reading the row */
    if (td_leads()) {
        row->exempt_ceiling = TD_MIN(row->exempt_ceiling, spares ? kept.range.hi : hi);
        row->ceiling = TD_MIN(row->ceiling, hi);
        row->edits |= TD_F(CEILING);
        row->totalled_to = INT64_MAX;
    }
    td_team_sync();
    td_summarise_marked(row, row->scratch.max, td_rank_value(hi));
    td_kept rest = td_candidates(row, td_row_max(row));
    rest.range.lo = kept.range.lo;
    return td_is_listed(kept) ? td_try_listing(row, rest, row->list_size) : rest;
}

#endif
