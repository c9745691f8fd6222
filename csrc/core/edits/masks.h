/* The masks: which tokens of a span they allow. Members call these on their own. */
#ifndef TD_CORE_EDITS_MASKS_H
#define TD_CORE_EDITS_MASKS_H

#include "core/row/span.h"
#include "core/row/team.h"

/* Word `index` of the bitmask. Past its end, every token is banned. */
TD_INLINE uint32_t td_bitmask_word(const td_row *row, uint32_t index) {
    if (index >= row->bitmask_words)
        return 0;
    return (uint32_t)td_load_bits(row->bitmask.data + index * row->bitmask.stride, 4);
}

/* A bit for each of 8 bytes that is not 0. */
TD_INLINE uint32_t td_pack_flags(uint64_t bytes) {
    const uint64_t low = UINT64_C(0x7f7f7f7f7f7f7f7f);
    uint64_t ones = ((((bytes & low) + low) | bytes) & ~low) >> 7;
    return (uint32_t)(ones * UINT64_C(0x0102040810204080) >> 56);
}

TD_NOINLINE td_bits td_allowed_by_mask(const td_row *row, uint32_t g) {
    td_bits bits = 0;
    if (row->mask.stride == 1 && td_group_is_whole(row, g)) {
        TD_UNROLL
        for (int j = 0; j < TD_SPAN; j += 8) {
            uint64_t bytes = td_load_eight(td_item(&row->mask, td_column_of(row, g, j)));
            bits |= (td_bits)td_pack_flags(bytes) << j;
        }
        return bits;
    }
    TD_ROLLED
    for (int j = 0; j < TD_SPAN; j++) {
        uint32_t column = td_column_of(row, g, j);
        bits |= (td_bits)(column < row->count && *td_item(&row->mask, column)) << j;
    }
    return bits;
}

/* For a row without `ids`; with them, see td_apply_bitmask_by_id. */
TD_INLINE td_bits td_allowed_by_bitmask(const td_row *row, uint32_t g) {
    td_bits bits;
    TD_MY_BITS(bits, g, at, td_bitmask_word(row, row->first_id / 32 + at));
    return bits;
}

/* The tokens that neither mask bans. */
TD_INLINE td_bits td_allowed(const td_row *row, uint32_t g) {
    td_bits bits = TD_ON(row, MASK) ? td_allowed_by_mask(row, g) : TD_WHOLE_SPAN;
    return TD_ON(row, BITMASK) && !TD_ON(row, IDS) ? bits & td_allowed_by_bitmask(row, g) : bits;
}

#endif
