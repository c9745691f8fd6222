/* Runs rows on one thread: the summary loop, then the finish. Each instruction set's file includes
 * this after its primitives. */
#ifndef TD_CPU_ROWS_H
#define TD_CPU_ROWS_H

#include "cpu/isa.h"
#include "cpu/team.h"

#include "core/draw/drafts.h"
#include "core/edits/masks.h"
#include "core/finish.h"
#include "core/plan/settle.h"
#include "core/row/open.h"
#include "core/summary/mend.h"
#include "core/summary/summary.h"
#include "core/summary/torch_bounds.h"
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
    const bool plain = masked && !row->mask.data && row->bitmask.stride == 4 &&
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
    td_summariser how = td_make_summariser(row, row->summary);
    if (row->edited) {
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

TD_INLINE void td_summarise_row(const td_row *row) {
    td_stretch whole = td_streamable(row, row->input.packed, 0, row->groups);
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
        /* A sequence ends at a rejected draft, whose position `row` then goes on holding. */
        if (plan->verify && number > start && number % plan->rows[0] &&
            !td_accepted(plan, row.index))
            continue;
        if (TD_MUST_STOP(plan))
            return false;
        td_open(plan, number, &row);
        row.weighed &= !row.logits; /* td_guess_nucleus stands in for their masses */
        td_summarise_row(&row);
        if (td_needs_patches(plan, &row))
            td_patch_best(plan, &row);
        if (row.has_draft)
            *row.draft_sums = td_sum_draft_probs(&row, 0, row.groups);
        if (row.races)
            td_time_row(&row);
        if (td_times_torch_groups(plan, &row))
            td_time_torch_groups(&row, row.summary, (td_stretch){0, row.groups});
        good &= td_finish(plan, &row);
    }
    return good;
}

#endif
