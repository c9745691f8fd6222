/* The text that DRY and the n-gram ban read: a history without its padding, newest first. */
#ifndef TD_CORE_EDITS_TEXT_H
#define TD_CORE_EDITS_TEXT_H

#include "core/edits/history.h"
#include "core/plan/sequences.h"
#include "core/row/span.h"
#include "core/row/team.h"

/* Neighbouring ids of the text, which one member loads as whole vectors. */
typedef struct td_line {
    uint32_t ids[TD_LINE];
} __attribute__((aligned(16), may_alias)) td_line;

TD_INLINE td_line td_line_at(const uint32_t *ids, uint32_t line) {
    return ((const td_line *)ids)[line];
}

/* The lines of a text of n ids, and of the place after them. */
TD_INLINE uint32_t td_count_lines(uint32_t n) {
    return n ? n / TD_LINE + 1 : 0;
}

TD_INLINE uint32_t td_list_alone(td_window window, td_type type, uint32_t *to) {
    uint32_t n = 0;
    for (uint32_t at = window.end; at > window.start; at--) {
        const int64_t id = td_load_integer(td_item(&window.ids, at - 1), type);
        if (id >= 0)
            to[n++] = td_narrow_id(id);
    }
    return n;
}

/* Pads the last line, which ends every match, with no sync after. */
TD_INLINE void td_end_text(uint32_t *ids, uint32_t n) {
    TD_SHARE (i, TD_LINE - n % TD_LINE)
        ids[n + i] = TD_PADDING;
}

/* Returns how many ids are left, with no sync after. */
TD_NOINLINE uint32_t td_drop_padding(uint32_t *ids, uint32_t lines) {
    uint32_t n = 0;
    for (uint32_t first = 0; first < lines; first += td_members()) {
        const uint32_t mine = first + td_member();
        td_line line = {{0}};
        uint32_t real = 0, total = 0;
        if (mine < lines) {
            line = td_line_at(ids, mine);
            TD_UNROLL
            for (int j = 0; j < TD_LINE; j++)
                real += line.ids[j] != TD_PADDING;
        }
        uint32_t next = n + td_team_count(real, &total); /* all have loaded by its end */
        n += total;
        if (real == 0 || (real == TD_LINE && next == mine * TD_LINE))
            continue;
        TD_UNROLL
        for (int j = 0; j < TD_LINE; j++) {
            if (line.ids[j] != TD_PADDING)
                ids[next++] = line.ids[j];
        }
    }
    return n;
}

/* Lists the drafts' window and then the history's, with no sync after. Returns how many ids. */
TD_INLINE uint32_t td_list_text(const td_window *windows, uint32_t *ids) {
    uint32_t n = 0;
    bool padded = false;
    TD_ROLLED
    for (int i = windows[1].end > 0; i >= 0; i--) {
        const td_window window = i ? windows[1] : windows[0];
        if (TD_SOLO) {
            n += window.ids.type == TD_INT64 ? td_list_alone(window, TD_INT64, ids + n)
                                             : td_list_alone(window, window.ids.type, ids + n);
        } else {
            /* Padding is dropped later, so that members need not agree on places. */
            padded |= td_skim(window, ids + n) < window.end - window.start;
            n += window.end - window.start;
        }
    }
    td_end_text(ids, n);
    if (padded) {
        td_team_sync();
        n = td_drop_padding(ids, td_count_lines(n));
        td_end_text(ids, n);
    }
    return n;
}

#endif
