/* The filtered row. */
#ifndef TD_CORE_OUTPUT_FILTERED_H
#define TD_CORE_OUTPUT_FILTERED_H

#include "core/edits/read.h"
#include "core/plan/rules.h"
#include "core/row/open.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/list.h"
#include "core/select/rough_totals.h"
#include "core/select/select.h"
#include "core/select/within.h"

TD_NOINLINE void td_fill_filtered(const td_row *row, float value) {
    const uint32_t columns = (uint32_t)row->plan->filtered.length;
    if (columns == 0)
        return;
    const td_view to = td_view_of(row, &row->plan->filtered);
    if (to.stride == sizeof value && (uintptr_t)to.data % sizeof value == 0) {
        TD_SHARE (column, columns)
            ((float *)to.data)[column] = value;
    } else {
        TD_SHARE (column, columns)
            td_store_bits((char *)td_item(&to, column), sizeof value, td_float_bits(value));
    }
}

TD_NOINLINE void td_report_filtered(td_row *row, td_kept kept, td_scale scale) {
    const td_view to = td_view_of(row, &row->plan->filtered);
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
            td_store_bits((char *)td_item(&to, td_column_of(row, g, j)), sizeof x,
                          td_float_bits(x));
        }
    }
}

#endif
