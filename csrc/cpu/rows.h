/* Runs rows on one thread: the summary loop, then the finish. Each instruction set's file includes
 * this after its primitives. */
#ifndef TD_CPU_ROWS_H
#define TD_CPU_ROWS_H

#include "cpu/isa.h"
#include "cpu/team.h"

#include "core/finish.h"
#include "core/plan/rules.h"
#include "core/plan/settle.h"
#include "core/row/open.h"
#include "core/summary/summary.h"
#include "cpu/arrivals.h"
#include "cpu/guess.h"
#include "cpu/penalties.h"

#define TD_READ_AHEAD 2048 /* bytes; Zen 3's own prefetcher falls behind on rows in main memory */

/* Whole groups of packed input with no edit but masks. The flags in `how` are constants. */
TD_INLINE void td_stream_as(const td_row *row, td_summariser how, td_type type, bool masked,
                            uint32_t start, uint32_t end) {
    const char *group = td_item(&row->input, start * TD_GROUP - row->skew);
    /* With only a packed bitmask that covers these groups, td_allowed is two loads. */
    const size_t first_word = row->first_id / 32;
    const bool plain = masked && !TD_ON(row, MASK) && row->bitmask.stride == 4 &&
                       first_word + 2 * (size_t)end <= row->bitmask_words;
    const char *words = plain ? row->bitmask.data + 4 * first_word : NULL;
    for (uint32_t g = start; g < end; g++, group += (ptrdiff_t)TD_GROUP * td_type_size(type)) {
        float buffer[TD_SPAN];
        for (int line = 0; line < TD_GROUP * td_type_size(type); line += 64)
            __builtin_prefetch((const void *)((uintptr_t)group + TD_READ_AHEAD + line));
        const float *span = td_load_packed(group, type, buffer);
        if (masked) {
            td_bits allowed = plain ? td_load_bits(words + 8 * (size_t)g, 4) |
                                          td_load_bits(words + 8 * (size_t)g + 4, 4) << 32
                                    : td_allowed(row, g);
            td_keep(allowed, span, -INFINITY, buffer);
            span = buffer;
        }
        td_summarise_span(how, g, span);
    }
}

TD_INLINE void td_stream_type(const td_row *row, td_type type, uint32_t start, uint32_t end) {
    td_summariser how = td_make_summariser(row);
    if (row->edits) {
        how.logits = true;
        how.weighed = false;
        td_stream_as(row, how, type, true, start, end);
    } else if (how.logits) {
        how.weighed = false;
        td_stream_as(row, how, type, false, start, end);
    } else {
        td_stream_as(row, how, type, false, start, end);
    }
}

TD_NOINLINE void td_stream(const td_row *row, uint32_t start, uint32_t end) {
    if (row->input.type == TD_FLOAT32)
        td_stream_type(row, TD_FLOAT32, start, end);
    else
        td_stream_type(row, row->input.type, start, end);
}

/* Without the patches. */
TD_INLINE void td_summarise_row(const td_row *row) {
    td_stretch whole = {row->skew != 0, (row->skew + row->count) / TD_GROUP};
    if (!row->input.packed || !td_serves(TD_MASKS, row->edits) || whole.start >= whole.end)
        whole.start = whole.end = row->groups;
    if (whole.start > 0)
        td_summarise(row, 0, whole.start);
    if (whole.start < whole.end) {
        td_stream(row, whole.start, whole.end);
        td_note_route(row->plan, TD_ROUTE_streamed);
    }
    if (whole.end < row->groups)
        td_summarise(row, whole.end, row->groups);
}

/* Vectors read the summary past the row's last group. */
TD_INLINE void td_pad_summary(const td_row *row) {
    const size_t start = row->groups, end = (start + TD_SPAN - 1) / TD_SPAN * TD_SPAN;
    const float blank = row->blank;
    for (size_t g = start; g < end; g++)
        row->scratch.max[g] = blank;
    for (size_t g = row->weighed ? start : end; g < end; g++)
        row->scratch.mass[g] = 0;
    for (size_t g = TD_ON(row, GREEDY) ? end : start; g < end; g++)
        row->scratch.bound[g] = 0;
}

/* Whether the draw is likely to need the groups' earliest arrivals. */
TD_INLINE bool td_will_race(const td_row *row) {
    return !td_is_shortlisted(row->plan, row->features, &row->settings) &&
           !td_has(row, TD_F(IDS) | TD_F(FILTERED) | TD_F(TORCH_NOISE));
}

TD_INLINE void td_open_row(const td_plan *plan, uint32_t number, td_row *row) {
    uint32_t index[TD_ROW_AXES];
    td_features own = 0;
    td_row_index(plan, number, index);
    row->facts = plan->facts;
    row->settings.step = plan->constants.step;
    for (uint32_t i = 0; i < plan->row_settings; i++)
        own |= td_take_row_setting(plan, index, row, i);
    TD_EACH_BIT (array, plan->present)
        td_find_array(plan, index, row, (uint32_t)array);
    td_open(plan, number, index, own, row);
}

TD_INLINE bool td_run_each(const td_plan *plan, char *workspace, uint32_t start, uint32_t end) {
    td_row row;
    bool good = true;
    row.settings = plan->constants;
    for (uint32_t array = 0; array < TD_ARRAY_COUNT; array++)
        row.views[array] = (td_view){NULL, 0, TD_NONE, false};
    for (uint32_t piece = 0; piece < TD_PIECE_COUNT; piece++)
        td_attach_piece(plan, &row, piece, workspace, workspace);
    for (uint32_t number = start; number < end; number++) {
        /* A sequence ends at a rejected draft, whose position `row` then goes on holding. */
        if (td_verifies(plan) && number > start && number % plan->rows[0] &&
            !td_accepted(plan, row.index))
            continue;
        if (TD_MUST_STOP(plan))
            return false;
        td_open_row(plan, number, &row);
        td_summarise_row(&row);
        td_pad_summary(&row);
        if (td_has(&row, TD_PATCHES) && row.count)
            td_patch_row(&row);
        if ((row.timed = td_will_race(&row)))
            td_time_row(&row);
        good &= td_finish(&row);
    }
    return good;
}

#endif
