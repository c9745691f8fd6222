/* Reading a row through its edits, a span at a time. Members call these on their own. */
#ifndef TD_CORE_EDITS_READ_H
#define TD_CORE_EDITS_READ_H

#include "core/edits/logit.h"
#include "core/edits/masks.h"
#include "core/row/span.h"
#include "core/row/table.h"
#include "core/row/team.h"

/* An entry of `ids` that is no token id spoils its row, as NaN does. */
TD_NOINLINE void td_check_ids(const td_row *row, uint32_t g, float *span) {
    TD_ROLLED
    for (int j = 0; j < TD_SPAN && td_slot(g, j) < row->count; j++) {
        int64_t id = td_listed_id(row, td_slot(g, j));
        if (!td_may_list(row, id))
            span[j] = NAN;
        else if (row->bitmask.type != TD_NONE && !(td_bitmask_word(row, id / 32) >> id % 32 & 1))
            span[j] = row->blank;
    }
}

TD_NOINLINE void td_patch_twins(const td_row *row, uint32_t g, float *span) {
    TD_ROLLED
    for (int j = 0; j < TD_SPAN && td_slot(g, j) < row->count; j++) {
        const uint32_t slot = td_find_cell(row->patches.twins, td_token(row, td_slot(g, j)))->word;
        if (slot && td_is_touched(&row->patches, slot - 1))
            span[j] = td_apply_patch(row, slot - 1, span[j]);
    }
}

/* Any span of any row, after the edits in the contract's order. */
TD_NOINLINE void td_read_edited(const td_row *row, uint32_t g, float *span) {
    const float *raw = td_read_view(row, &row->input, g, row->blank, span);
    if (raw != span)
        memcpy(span, raw, TD_SPAN * sizeof *span);
    if (row->bias.data) {
        float buffer[TD_SPAN];
        const float *bias = td_read_view(row, &row->bias, g, 0, buffer);
        TD_EACH_VEC (j)
            td_vec_store(span + j, td_vec_load(span + j) + td_vec_load(bias + j));
    }
    if (row->patched && td_has_twins(row)) {
        td_patch_twins(row, g, span);
    } else if (row->patched) {
        const uint32_t *touched = &row->patches.touched[2 * g];
        TD_EACH_BIT (j, td_my_bits(touched[0], touched[1]))
            span[j] = td_apply_patch(row, td_slot(g, j), span[j]);
    }
    if (row->mask.data || row->bitmask.type != TD_NONE)
        td_keep(td_allowed(row, g), span, row->blank, span);
    if (row->ids.data)
        td_check_ids(row, g, span);
    if (row->ceiling != INT64_MAX) {
        TD_EACH_BIT (j, td_reach(span, td_rank_value(row->ceiling))) {
            if (td_rank_of(span[j], td_token(row, td_slot(g, j)), row->flip) > row->ceiling)
                span[j] = row->blank;
        }
    }
}

/* This member's span of group g. `buffer` never reaches a call, so it can stay in registers. */
TD_INLINE const float *td_read_span(const td_row *row, uint32_t g, float *buffer) {
    if (!row->edited && row->input.packed && td_group_is_whole(row, g))
        return td_load_packed(td_item(&row->input, g * TD_GROUP - row->skew), row->input.type,
                              buffer);
#if TD_LANES == 1
    __attribute__((aligned(16))) float edited[TD_SPAN];
    td_read_edited(row, g, edited);
    TD_EACH_VEC (j)
        buffer[j] = edited[j];
#else
    td_read_edited(row, g, buffer);
#endif
    return buffer;
}

#endif
