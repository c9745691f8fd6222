/* The filtered row. */
#ifndef TD_CORE_OUTPUT_FILTERED_H
#define TD_CORE_OUTPUT_FILTERED_H

#include "core/plan/rules.h"
#include "core/row/put.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/select/rough_totals.h"
#include "core/select/within.h"

/* Each team fills its own share of the columns, in use or not, with no sync after. */
TD_NOINLINE void td_fill_filtered(const td_row *row, float value) {
    const uint64_t slots = (uint64_t)row->plan->slice_groups * TD_GROUP,
                   columns = row->plan->filtered.length;
    const uint64_t first = TD_MAX(td_team() * slots, row->skew) - row->skew;
    const uint32_t start = (uint32_t)TD_MIN(first, columns);
    const uint32_t count = (uint32_t)TD_MIN((td_team() + 1) * slots - row->skew, columns) - start;
    const td_view to = row->filtered;
    if (to.stride == sizeof value && (uintptr_t)to.data % sizeof value == 0) {
        TD_SHARE (i, count)
            ((float *)to.data + start)[i] = value;
    } else {
        TD_SHARE (i, count)
            td_put_float(&to, start + i, value);
    }
}

TD_NOINLINE void td_report_filtered(td_row *row, td_kept kept, td_scale scale) {
    const td_view to = row->filtered;
    const float temperature = td_temperature(&row->settings);
    const double factor = row->logits ? 0 : scale.inverse / td_kept_totals(row, kept, scale).mass;
    td_fill_filtered(row, row->blank);
    uint32_t queued = td_queue_reaching(row, kept.range.lo); /* which also syncs */
    TD_EACH_QUEUED (g, row, queued) {
        float buffer[TD_SPAN];
        const float *span = td_read_span(row, g, buffer);
        TD_EACH_BIT (j, td_ranks_within(row, g, span, kept.range)) {
            if (td_column_of(row, g, j) >= row->count) /* no store rests on a float's value */
                continue;
            float x = td_pick(span, j);
            x = scale.logits ? td_saturate(x / temperature) : (float)(x * factor);
            td_put_float(&to, td_column_of(row, g, j), x);
        }
    }
}

#endif
