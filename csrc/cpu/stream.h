/* The first pass over a row, which writes its summary. */
#ifndef TD_CPU_STREAM_H
#define TD_CPU_STREAM_H

#include "core/edits/masks.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/summary/summary.h"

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
            if (!allowed) {
                how.max[g] = -INFINITY;
                continue;
            }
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

/* The groups that td_stream can take. */
TD_INLINE td_stretch td_streamable(const td_row *row) {
    const td_stretch whole = {row->skew != 0, (row->skew + row->count) / TD_GROUP}, none = {0, 0};
    return row->input.packed && td_serves(TD_MASKS, row->edits) && whole.start < whole.end ? whole
                                                                                           : none;
}

/* Without the patches. */
TD_INLINE void td_summarise_stretch(const td_row *row, uint32_t start, uint32_t end) {
    const td_stretch whole = td_streamable(row);
    const uint32_t first = TD_MAX(start, whole.start), last = TD_MAX(first, TD_MIN(end, whole.end));
    if (start < first)
        td_summarise(row, start, first);
    if (first < last)
        td_stream(row, first, last);
    if (last < end)
        td_summarise(row, last, end);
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

#endif
