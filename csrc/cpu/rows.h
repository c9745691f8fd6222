/* Runs rows on one thread: the summary loop, then the finish. Each instruction set's file includes
 * this after its primitives. */
#ifndef TD_CPU_ROWS_H
#define TD_CPU_ROWS_H

#include "cpu/isa.h"
#include "cpu/team.h"

#include "core/finish.h"

/* Whole groups of packed input with no edit but masks. The flags in `how` are constants. */
TD_INLINE void td_stream_as(const td_row *row, td_summariser how, td_type type, bool masked,
                            uint32_t start, uint32_t end) {
    const char *group = td_item(&row->input, start * TD_GROUP - row->skew);
    for (uint32_t g = start; g < end; g++, group += (ptrdiff_t)TD_GROUP * td_type_size(type)) {
        float buffer[TD_SPAN];
        const float *span = td_load_packed(group, type, buffer);
        if (masked) {
            td_keep(td_allowed(row, g), span, -INFINITY, buffer);
            span = buffer;
        }
        td_summarise_span(how, g, span);
    }
}

TD_INLINE void td_stream_type(const td_row *row, td_type type, uint32_t start, uint32_t end) {
    td_summariser how = td_make_summariser(row, row->summary);
    if (row->edited) {
        how.logits = true;
        td_stream_as(row, how, type, true, start, end);
    } else if (how.logits) {
        td_stream_as(row, how, type, false, start, end);
    } else {
        td_stream_as(row, how, type, false, start, end);
    }
}

TD_APART void td_stream(const td_row *row, uint32_t start, uint32_t end) {
    if (row->input.type == TD_FLOAT32)
        td_stream_type(row, TD_FLOAT32, start, end);
    else
        td_stream_type(row, row->input.type, start, end);
}

TD_INLINE void td_summarise_row(const td_row *row) {
    td_stretch whole = td_streamable(row, 0, row->groups);
    if (whole.start < whole.end)
        td_stream(row, whole.start, whole.end);
    td_summarise_rest(row, row->summary, whole, 0, row->groups);
    const td_summary summary = row->summary;
    const float blank = row->blank;
    for (size_t g = row->groups; g < (row->groups + TD_SPAN - 1) / TD_SPAN * TD_SPAN; g++) {
        summary.max[g] = blank;
        summary.mass[g] = summary.bound[g] = 0;
    }
}

TD_INLINE bool td_run_each(const td_plan *plan, char *workspace, uint32_t start, uint32_t end) {
    td_row row;
    bool good = true;
    td_attach(plan, &row, workspace, NULL);
    for (uint32_t number = start; number < end; number++) {
        td_open(plan, number, &row);
        td_summarise_row(&row);
        good &= td_finish(plan, &row, false);
    }
    return good;
}

#endif
