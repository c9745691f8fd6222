/* Whether a text ends with a sequence of ids. A thread calls these on its own. */
#ifndef TD_CORE_PLAN_SEQUENCES_H
#define TD_CORE_PLAN_SEQUENCES_H

#include "core/plan/plan.h"

/* All that is past the last token id counts as one. */
TD_HOST_DEVICE uint32_t td_narrow_id(int64_t id) {
    return (uint32_t)TD_MIN((uint64_t)id, (uint64_t)TD_MAX_TOKENS);
}

#define TD_PADDING UINT32_MAX /* as a narrow id */

/* Some entries of a list of ids, to be read from the last to the first. */
typedef struct td_tail {
    const char *first;
    int64_t stride;
    td_type type;
    uint32_t left;
} td_tail;

TD_HOST_DEVICE td_tail td_tail_of(const td_array *ids, const uint32_t *index, uint32_t start,
                                  uint32_t end) {
    td_tail tail = {NULL, 0, TD_NONE, 0};
    if (start < end) {
        const td_tail some = {td_array_item(ids, index, start), ids->item_stride, ids->type,
                              end - start};
        tail = some;
    }
    return tail;
}

/* Sequence i of some that lie `stride` apart. */
TD_HOST_DEVICE td_tail td_sequence(const td_array *ids, const uint32_t *index, int64_t stride,
                                   uint32_t i) {
    const td_tail tail = {td_array_item(ids, index, 0) + i * stride, ids->item_stride, ids->type,
                          (uint32_t)ids->length};
    return tail;
}

/* Takes the last entry that is not padding, as a narrow id. TD_PADDING if there is none. */
TD_HOST_DEVICE uint32_t td_take_last(td_tail *tail) {
    TD_ROLLED
    while (tail->left) {
        const int64_t id = td_load_integer(tail->first + --tail->left * tail->stride, tail->type);
        if (id >= 0)
            return td_narrow_id(id);
    }
    return TD_PADDING;
}

/* For the text that is `older` and then `newer`. */
TD_HOST_DEVICE bool td_ends_with(td_tail older, td_tail newer, td_tail sequence) {
    TD_ROLLED
    for (uint32_t wanted = td_take_last(&sequence); wanted != TD_PADDING;
         wanted = td_take_last(&sequence)) {
        const uint32_t id = td_take_last(&newer);
        if ((id == TD_PADDING ? td_take_last(&older) : id) != wanted)
            return false;
    }
    return true;
}

#endif
