/* XTC, which drops all but the last of the likely tokens. */
#ifndef TD_CORE_FILTERS_XTC_H
#define TD_CORE_FILTERS_XTC_H

#include "core/base/philox.h"
#include "core/filters/cutoffs.h"
#include "core/filters/cuts.h"
#include "core/row/noise.h"
#include "core/row/span.h"
#include "core/row/table.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/select/rough_totals.h"
#include "core/select/within.h"

TD_NOINLINE td_kept td_apply_xtc(td_row *row, td_kept kept) {
    if (td_coin(row, TD_KIND_XTC) >= row->settings.xtc_probability)
        return kept;
    kept = td_list_if_few(row, kept);
    const td_range any = {td_share_floor(row, kept, row->settings.xtc_threshold, false), INT64_MAX};
    const td_range heavy = td_meet(kept.range, any);
    const uint32_t queued = td_queue_reaching(row, heavy.lo);
    td_rank last = INT64_MAX;
    double count = 0;
    TD_EACH_QUEUED (g, row, queued) {
        float buffer[TD_SPAN];
        const float *span = td_read_span(row, g, buffer);
        TD_EACH_BIT (j, td_ranks_within(row, g, span, heavy)) {
            const td_rank rank = td_rank_at(row, g, span, j);
            last = TD_MIN(last, rank);
            count++;
        }
    }
    const double dropped = td_crew_sum(count) - 1;
    if (dropped < 1 || (row->settings.min_keep > 1 &&
                        td_kept_totals(row, kept, td_filter_scale(row, kept.max)).count - dropped <
                            (double)row->settings.min_keep))
        return kept;
    const uint32_t exempt = (uint32_t)row->plan->exempt.length;
    if (exempt) {
        const td_table spared = td_index_list(row->scratch.spared, row->exempt, exempt);
        if (td_leads())
            row->spared = spared;
    }
    return td_drop_above(row, kept, ~td_crew_max(~last), exempt > 0);
}

#endif
