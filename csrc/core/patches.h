/* Builds a row's table of patches from its history and sparse bias, and mends the summary, which
 * was made without them. A group to mend is marked by an infinite mass. */
#ifndef TD_CORE_PATCHES_H
#define TD_CORE_PATCHES_H

#include "core/open.h"
#include "core/summary.h"

/* What adding a patch reads, in a form that a loop can hold in registers. */
typedef struct td_patcher {
    td_patch *patches;
    uint32_t *touched;
    td_summary summary;
    td_view input;
    uint32_t mask, offset, skew, count;
    bool by_ids;
    bool lazy; /* a patch only lowers, so it changes the summary only if it hits a group's max */
} td_patcher;

/* Returns the slot of the token's patch, or UINT32_MAX if the id names no column. */
TD_INLINE uint32_t td_add_patch(const td_patcher *to, int64_t id, uint32_t flags, uint32_t times) {
    if (to->by_ids ? !td_is_token_id(id) : (uint64_t)id - to->offset >= to->count)
        return UINT32_MAX;
    uint32_t slot = td_claim_patch(to->patches, to->mask, (uint32_t)id);
    td_atomic_or(&to->patches[slot].marks, flags);
    td_atomic_add(&to->patches[slot].marks, times);
    if (!to->by_ids) {
        uint32_t column = (uint32_t)id - to->offset, at = column + to->skew, g = at / TD_GROUP;
        td_atomic_or(&to->touched[at / 32], UINT32_C(1) << at % 32);
        if (!to->lazy ||
            td_load_float(td_item(&to->input, column), to->input.type) == to->summary.max[g])
            td_atomic_store(&to->summary.mass[g], INFINITY);
    }
    return slot;
}

/* The position at which the window starts, in a history of `length` entries. */
TD_APART uint32_t td_window_start(td_view history, uint32_t length, int64_t window) {
    for (uint32_t end = length; end > 0; end -= TD_MIN(end, td_members())) {
        int64_t position = (int64_t)end - 1 - td_member();
        bool real =
            position >= 0 && td_load_integer(td_item(&history, position), history.type) >= 0;
        double found = 0, later = td_team_scan(real, &found);
        if (found >= (double)window)
            return (uint32_t)td_team_max(real && later + 1 == (double)window ? position : 0);
        window -= (int64_t)found;
    }
    return 0;
}

/* The positions of the history that the penalties see. */
TD_INLINE td_stretch td_window(const td_row *row, td_view history) {
    const td_settings *settings = &row->settings;
    td_stretch window = {0, 0};
    if (td_penalties_are_on(settings))
        window.end = TD_MIN(TD_MAX(settings->history_length, 0), row->plan->history.length);
    if (settings->penalty_window > 0 && settings->penalty_window < window.end)
        window.start = td_window_start(history, window.end, settings->penalty_window);
    return window;
}

/* With the types constants, the loop has no branch on them. */
TD_INLINE void td_add_window(td_patcher to, td_view history, td_type id_type, td_type input_type,
                             td_stretch window, int64_t prompt_length) {
    to.input.type = input_type;
    for (uint32_t at = window.start + td_member(); at < window.end; at += td_members())
        td_add_patch(&to, td_load_integer(td_item(&history, at), id_type), TD_SEEN,
                     at >= prompt_length);
}

TD_INLINE void td_add_sparse_bias(const td_row *row, td_patcher to) {
    td_view ids = td_view_of(row, &row->plan->bias_ids);
    td_view values = td_view_of(row, &row->plan->bias_values);
    to.lazy = false;
    TD_SHARE (i, (uint32_t)row->plan->bias_ids.length) {
        uint32_t slot =
            td_add_patch(&to, td_load_integer(td_item(&ids, i), ids.type), TD_BIASED, 0);
        if (slot != UINT32_MAX)
            td_atomic_store(&row->biases[slot], td_load_float(td_item(&values, i), values.type));
    }
}

/* With `ids` a token's column is unknown, so each column looks its token up. */
TD_INLINE void td_touch_listed(td_row *row) {
    TD_SHARE (column, row->count) {
        if (row->patches[td_find_patch(row->patches, row->patch_mask, td_token(row, column))].tag ==
            0)
            continue;
        td_atomic_or(&row->touched[column / 32], UINT32_C(1) << column % 32);
        td_atomic_store(&row->summary.mass[column / TD_GROUP], INFINITY);
    }
    td_team_sync();
}

TD_INLINE td_patcher td_clear_patches(td_row *row, int64_t entries) {
    const bool by_ids = row->ids.data != NULL;
    const uint32_t slots = td_patch_slots(by_ids ? entries : TD_MIN(entries, row->count));
    const uint32_t groups = row->groups;
    const bool lazy = !row->weighed && !row->bias.data && td_penalties_lower(&row->settings);
    td_patcher to = {
        row->patches, row->touched, row->summary, row->input, slots - 1, row->first_id + row->skew,
        row->skew,    row->count,   by_ids,       lazy};
    const td_patch empty = {0, 0};
    TD_SHARE (slot, slots)
        to.patches[slot] = empty;
    TD_SHARE (word, 2 * groups)
        to.touched[word] = 0;
    if (!row->weighed) {
        TD_SHARE (g, groups)
            to.summary.mass[g] = 0;
    }
    td_team_sync();
    if (td_leads()) {
        row->patch_mask = to.mask;
        row->edited = true;
    }
    return to;
}

/* Summarises the marked groups again. */
TD_INLINE void td_mend_summary(td_row *row) {
    td_summariser how = td_make_summariser(row, row->summary);
    uint32_t queued = td_queue(row, row->summary.mass, INFINITY);
    TD_EACH_QUEUED (g, row, queued)
        td_summarise_group(row, how, g);
    td_team_sync();
}

TD_APART void td_patch_row(td_row *row) {
    const td_settings *settings = &row->settings;
    const td_view history = td_view_of(row, &row->plan->history);
    const td_stretch window = td_window(row, history);
    int64_t entries = window.end - window.start + row->plan->bias_ids.length;
    if (entries == 0)
        return;

    td_patcher to = td_clear_patches(row, entries);
    if (history.type == TD_INT64 && to.input.type == TD_FLOAT32)
        td_add_window(to, history, TD_INT64, TD_FLOAT32, window, settings->prompt_length);
    else
        td_add_window(to, history, history.type, to.input.type, window, settings->prompt_length);
    td_add_sparse_bias(row, to);
    td_team_sync();
    if (to.by_ids)
        td_touch_listed(row);
    td_mend_summary(row);
}

#endif
