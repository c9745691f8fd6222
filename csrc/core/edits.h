/* The contract's edits of one logit, and the table that says which tokens get them. */
#ifndef TD_CORE_EDITS_H
#define TD_CORE_EDITS_H

#include "core/team.h"

#define TD_SEEN UINT32_C(0x80000000)   /* the token is in the window */
#define TD_BIASED UINT32_C(0x40000000) /* and has an entry in the sparse bias */
#define TD_OCCURRENCES (TD_BIASED - 1)

/* Where the search for a token's patch starts; it goes on through the following slots. */
TD_INLINE uint32_t td_patch_home(uint32_t mask, uint32_t id) {
    return (uint32_t)(((uint64_t)(id * UINT32_C(0x9E3779B9)) * ((uint64_t)mask + 1)) >> 32);
}

/* The slot of a token's patch, or an empty one. */
TD_INLINE uint32_t td_find_patch(const td_patch *patches, uint32_t mask, uint32_t id) {
    uint32_t slot = td_patch_home(mask, id);
    while (patches[slot].tag != id + 1 && patches[slot].tag != 0)
        slot = (slot + 1) & mask;
    return slot;
}

/* The slot of a token's patch, which is made if there is none. */
TD_INLINE uint32_t td_claim_patch(td_patch *patches, uint32_t mask, uint32_t id) {
    for (uint32_t slot = td_patch_home(mask, id);; slot = (slot + 1) & mask) {
        uint32_t held = td_atomic_fill(&patches[slot].tag, id + 1);
        if ((held == 0) | (held == id + 1))
            return slot;
    }
}

/* Every operation rounds to float32: the build never fuses them. */
TD_INLINE float td_penalise(const td_settings *settings, uint32_t marks, float x) {
    if (marks & TD_SEEN)
        x = x > 0 ? x / settings->repetition_penalty : x * settings->repetition_penalty;
    if (marks & TD_OCCURRENCES) {
        float count = (float)(marks & TD_OCCURRENCES);
        x = (x - settings->frequency_penalty * count) - settings->presence_penalty;
    }
    return x;
}

TD_INLINE float td_apply_patch(const td_row *row, uint32_t id, float x) {
    uint32_t slot = td_find_patch(row->patches, row->patch_mask, id);
    uint32_t marks = row->patches[slot].marks;
    return td_penalise(&row->settings, marks, marks & TD_BIASED ? x + row->biases[slot] : x);
}

/* Whether the penalties never raise a logit. */
TD_INLINE bool td_penalties_lower(const td_settings *settings) {
    return settings->repetition_penalty >= 1 && settings->frequency_penalty >= 0 &&
           settings->presence_penalty >= 0;
}

TD_INLINE bool td_penalties_are_on(const td_settings *settings) {
    return settings->repetition_penalty != 1 || settings->frequency_penalty != 0 ||
           settings->presence_penalty != 0;
}

/* Word `index` of the bitmask. Past its end, every token is banned. */
TD_INLINE uint32_t td_bitmask_word(const td_row *row, uint32_t index) {
    if (index >= row->bitmask_words)
        return 0;
    return (uint32_t)td_load_bits(row->bitmask.data + index * row->bitmask.stride, 4);
}

#endif
