/* The contract's edits of one logit, and the patches that say which tokens get them. */
#ifndef TD_CORE_EDITS_LOGIT_H
#define TD_CORE_EDITS_LOGIT_H

#include "core/row/team.h"

/* A patch's marks: five flags, and how often its token occurs after the prompt. */
#define TD_IN_PROMPT UINT32_C(0x80000000)
#define TD_BIASED UINT32_C(0x40000000)
#define TD_LISTED_BAN UINT32_C(0x20000000)
#define TD_LISTED_EXEMPT UINT32_C(0x10000000)
#define TD_LISTED_STOP UINT32_C(0x08000000) /* a ban, while the row has MIN_TOKENS */
#define TD_OCCURRENCES (TD_LISTED_STOP - 1)

#define TD_BANNED UINT32_MAX /* as a run */

TD_INLINE void td_mark_seen(uint32_t *marks, bool occurs) {
    if (occurs)
        td_atomic_add(marks, 1);
    else
        td_atomic_or(marks, TD_IN_PROMPT);
}

TD_INLINE uint64_t td_touched_in(const td_scratch *scratch, uint32_t g) {
    uint64_t bits;
    memcpy(&bits, __builtin_assume_aligned(&scratch->touched[2 * g], sizeof bits), sizeof bits);
    return bits;
}

TD_INLINE bool td_is_touched(const td_scratch *scratch, uint32_t slot) {
    return scratch->touched[slot / 32] >> slot % 32 & 1;
}

/* For a row that is being patched. */
TD_INLINE bool td_has_twins(const td_row *row) {
    return TD_ON(row, IDS) && row->twins.cells;
}

/* The number of the first patch from this slot on. */
TD_INLINE uint32_t td_patch_at(const td_scratch *scratch, uint32_t slot) {
    const uint32_t g = slot / TD_GROUP;
    const uint64_t before = (UINT64_C(1) << slot % TD_GROUP) - 1;
    return scratch->starts[g] + td_count_ones(td_touched_in(scratch, g) & before);
}

/* Every operation rounds to float32: the build never fuses them. */
TD_INLINE float td_penalise(const td_settings *settings, uint32_t marks, float x) {
    if (marks & (TD_IN_PROMPT | TD_OCCURRENCES))
        x = x > 0 ? x / settings->repetition_penalty : x * settings->repetition_penalty;
    if (marks & TD_OCCURRENCES) {
        float count = (float)(marks & TD_OCCURRENCES);
        x = (x - settings->frequency_penalty * count) - settings->presence_penalty;
    }
    return x;
}

/* For a run that is not 0. The power is by squaring, which rounds alike on every back end, and not
 * at all where float64 holds the result. */
TD_NOINLINE float td_penalise_run(const td_settings *settings, uint32_t run, float x) {
    if (run == TD_BANNED)
        return -INFINITY;
    double penalty = settings->dry_multiplier, power = settings->dry_base;
    for (uint64_t rest = run - 1 - (uint64_t)settings->dry_allowed_length; rest; rest /= 2) {
        penalty *= rest % 2 ? power : 1;
        power *= power;
    }
    return x - td_saturate(penalty);
}

TD_INLINE float td_apply_patch(const td_row *row, uint32_t patch, float x) {
    const td_scratch *scratch = &row->scratch;
    const uint32_t marks = scratch->marks[patch];
    x = marks & TD_BIASED ? x + scratch->biases[patch] : x;
    if (TD_SERVED & TD_LIST_EDITS && marks & (TD_LISTED_BAN | TD_LISTED_EXEMPT | TD_LISTED_STOP)) {
        if (marks & TD_LISTED_BAN || (marks & TD_LISTED_STOP && TD_ON(row, MIN_TOKENS)))
            return -INFINITY;
        if (marks & TD_LISTED_EXEMPT)
            return x;
    }
    x = td_penalise(&row->settings, marks, x);
    const uint32_t run = td_has(row, TD_REPEATS) ? scratch->runs[patch] : 0;
    return run ? td_penalise_run(&row->settings, run, x) : x;
}

/* Whether the penalties never raise a logit. */
TD_INLINE bool td_penalties_lower(const td_settings *settings) {
    return settings->repetition_penalty >= 1 && settings->frequency_penalty >= 0 &&
           settings->presence_penalty >= 0 && settings->dry_multiplier >= 0;
}

#endif
