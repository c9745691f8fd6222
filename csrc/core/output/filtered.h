/* The filtered row. */
#ifndef TD_CORE_OUTPUT_FILTERED_H
#define TD_CORE_OUTPUT_FILTERED_H

#include "core/plan/rules.h"
#include "core/row/put.h"
#include "core/row/span.h"
#include "core/row/sweep.h"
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
    const uint32_t head = TD_MIN((uint32_t)(-(uintptr_t)td_item(&to, start) / 4 % 4), count);
    const uint32_t quartets = td_holds_quartets(&to, start + head) ? (count - head) / 4 : 0;
    const td_quartet four = {{value, value, value, value}};
    TD_SHARE (i, quartets)
        ((td_quartet *)td_item(&to, start + head))[i] = four;
    TD_SHARE (i, count - 4 * quartets)
        td_put_float(&to, start + i + (i < head ? 0 : 4 * quartets), value);
}

TD_INLINE float td_as_filtered(bool logits, float x, float temperature, double factor) {
    return logits ? TD_MAX(TD_MIN(x / temperature, FLT_MAX), -FLT_MAX) : (float)(x * factor);
}

/* Over a row that is filled with blanks. */
TD_NOINLINE void td_report_filtered(td_row *row, td_kept kept, td_scale scale) {
    const td_view to = row->filtered;
    const float temperature = td_temperature(&row->settings);
    const double factor = row->logits ? 0 : scale.inverse / td_kept_totals(row, kept, scale).mass;
    const uint32_t queued = td_queue_reaching(row, kept.range.lo); /* which also syncs */
    for (td_sweep sweep = td_start_sweep(row, queued); td_sweeps(&sweep);) {
        float buffer[TD_SPAN];
        const uint32_t g = sweep.g, column = td_column_of(row, g, 0);
        const float *span = td_next_span(row, &sweep, buffer);
        const td_bits bits = td_ranks_within(row, g, span, kept.range);
        if (td_count_ones(bits) <= TD_SPAN / 8 || !td_group_is_whole(row, g)) {
            TD_EACH_BIT (j, bits) {
                const uint32_t at = column + (uint32_t)j;
                if (at < row->count) /* no store rests on a float's value */
                    td_put_float(
                        &to, at,
                        td_as_filtered(scale.logits, td_pick(span, j), temperature, factor));
            }
            continue;
        }
        float results[TD_SPAN];
        td_keep(bits, span, 1, results); /* a blank would take division's slow way */
        TD_EACH_ITEM (j, )
            results[j] = td_as_filtered(scale.logits, results[j], temperature, factor);
        td_keep(bits, results, row->blank, results);
        if (td_holds_quartets(&to, column)) {
            TD_UNROLL
            for (int j = 0; j < TD_SPAN; j += 4) {
                const td_quartet four = {
                    {results[j], results[j + 1], results[j + 2], results[j + 3]}};
                ((td_quartet *)td_item(&to, column))[j / 4] = four;
            }
        } else {
            TD_UNROLL
            for (int j = 0; j < TD_SPAN; j++)
                td_put_float(&to, column + j, results[j]);
        }
    }
}

#endif
