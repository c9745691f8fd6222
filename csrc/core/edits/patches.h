/* Builds a row's patches from its history and sparse bias, and mends the summary, which was made
 * without them. One walk through the ids touches their slots, which numbers the patches, and a
 * second fills them in. */
#ifndef TD_CORE_EDITS_PATCHES_H
#define TD_CORE_EDITS_PATCHES_H

#include "core/edits/history.h"
#include "core/edits/logit.h"
#include "core/row/span.h"
#include "core/row/table.h"
#include "core/row/team.h"

/* What the walks read, in a form that a loop can hold in registers. */
typedef struct td_patcher {
    td_patches patches;
    td_summary summary;
    td_view input;
    td_table columns; /* of the row's `ids`; it has no cells where there are none */
    uint32_t offset, skew, count;
    /* A patch only lowers, and the summary has no masses. So a group needs mending only if its max
     * is touched, which an infinite mass marks. */
    bool lazy;
} td_patcher;

/* Maps each id to 1 more than one of its columns. */
TD_NOINLINE td_table td_index_ids(td_row *row) {
    const td_table table = {row->cells, (uint32_t)(td_table_cells(row->count) - 1)}, none = {0, 0};
    bool twice = false;
    td_clear_table(table);
    TD_SHARE (column, row->count) {
        int64_t id = td_listed_id(row, column);
        if (td_is_token_id(id))
            twice |= td_atomic_fill(&td_claim_cell(table, (uint32_t)id)->word, column + 1) != 0;
    }
    twice = td_team_max(twice);
    if (td_leads())
        row->patches.twins = twice ? table : none;
    return table;
}

TD_INLINE td_patcher td_start_patches(td_row *row) {
    const bool lazy = !row->weighed && !row->bias.data && !row->ids.data &&
                      !row->plan->bias_ids.length && td_penalties_lower(&row->settings);
    td_patcher to = {row->patches, row->summary, row->input, {NULL, 0}, row->first_id + row->skew,
                     row->skew,    row->count,   lazy};
    const uint32_t groups = row->groups;
    if (row->ids.data)
        to.columns = td_index_ids(row);
    TD_SHARE (word, 2 * groups)
        to.patches.touched[word] = 0;
    if (lazy) {
        TD_SHARE (g, groups)
            to.summary.mass[g] = 0;
    }
    td_team_sync();
    return to;
}

/* The next four are a member's own. An id that names no column is passed over. */

TD_INLINE uint32_t td_slot_named(const td_patcher *to, int64_t id) {
    if (to->columns.cells)
        return td_is_token_id(id) ? td_find_cell(to->columns, (uint32_t)id)->word - 1 : TD_NO_SLOT;
    return (uint64_t)id - to->offset < to->count ? (uint32_t)id - to->offset + to->skew
                                                 : TD_NO_SLOT;
}

TD_INLINE void td_touch(const td_patcher *to, int64_t id) {
    const uint32_t slot = td_slot_named(to, id), g = slot / TD_GROUP;
    if (slot == TD_NO_SLOT)
        return;
    td_atomic_or(&to->patches.touched[slot / 32], UINT32_C(1) << slot % 32);
    if (to->lazy &&
        !(td_load_float(td_item(&to->input, slot - to->skew), to->input.type) < to->summary.max[g]))
        td_atomic_store(&to->summary.mass[g], INFINITY);
}

/* The number of a touched id's patch, or TD_NO_SLOT. The id is looked at anew, since another stream
 * or thread may have changed it. */
TD_INLINE uint32_t td_patch_named(const td_patcher *to, int64_t id) {
    const uint32_t slot = td_slot_named(to, id);
    if (slot == TD_NO_SLOT || !td_is_touched(&to->patches, slot))
        return TD_NO_SLOT;
    return td_patch_at(&to->patches, slot);
}

TD_INLINE void td_count_entry(const td_patcher *to, int64_t id, bool occurs) {
    const uint32_t patch = td_patch_named(to, id);
    if (patch != TD_NO_SLOT)
        td_mark_seen(&to->patches.marks[patch], occurs);
}

/* Between the walks. */
TD_INLINE void td_number_patches(const td_row *row, td_patcher to) {
    const td_stretch stretch = td_my_stretch(row->groups);
    uint32_t next = 0;
    double total = 0;
    td_team_sync(); /* all slots are touched */
    if (td_members() > 1) {
        for (uint32_t g = stretch.start; g < stretch.end; g++)
            next += td_count_ones(td_touched_in(&to.patches, g));
        next = (uint32_t)td_team_scan(next, &total);
    }
    for (uint32_t g = stretch.start; g < stretch.end; g++) {
        to.patches.starts[g] = next;
        next += td_count_ones(td_touched_in(&to.patches, g));
    }
    TD_SHARE (patch, td_members() > 1 ? (uint32_t)total : next) {
        to.patches.marks[patch] = 0;
        if (to.patches.runs)
            to.patches.runs[patch] = 0;
    }
    td_team_sync();
}

/* The biases of an id that is listed twice add up in the order of the list, so each patch falls to
 * one member, which walks the whole list. */
TD_NOINLINE void td_add_up_biases(td_patcher to, td_view ids, td_view values, uint32_t n) {
    TD_SHARE (i, n) {
        const uint32_t patch = td_patch_named(&to, td_id_at(&ids, i));
        if (patch != TD_NO_SLOT)
            td_atomic_store(&to.patches.biases[patch], -0.0f);
    }
    td_team_sync();
    for (uint32_t i = 0; i < n; i++) {
        const uint32_t patch = td_patch_named(&to, td_id_at(&ids, i));
        if (patch != TD_NO_SLOT && patch % td_members() == td_member())
            to.patches.biases[patch] += td_load_float(td_item(&values, i), values.type);
    }
}

/* Ends with no sync. */
TD_INLINE void td_fill_biases(const td_patcher *to, td_view ids, td_view values, uint32_t n) {
    bool twice = false;
    TD_SHARE (i, n) {
        const uint32_t patch = td_patch_named(to, td_id_at(&ids, i));
        if (patch == TD_NO_SLOT)
            continue;
        twice |= (td_atomic_or(&to->patches.marks[patch], TD_BIASED) & TD_BIASED) != 0;
        td_atomic_store(&to->patches.biases[patch],
                        td_load_float(td_item(&values, i), values.type));
    }
    if (td_team_max(twice))
        td_add_up_biases(*to, ids, values, n);
}

#endif
