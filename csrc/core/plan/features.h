/* Features: what a call, or one of its rows, asks for beyond a plain draw at some temperature.
 *
 * Every kernel, shortcut and saving names the features that it serves, and steps aside for any
 * other. So a new feature takes the general route until each of them opts in. */
#ifndef TD_CORE_PLAN_FEATURES_H
#define TD_CORE_PLAN_FEATURES_H

#include "core/base/portable.h"

typedef uint64_t td_features;

/* clang-format off */
#define TD_FEATURES(X)                                                                             \
    /* Switched on by a setting: see TD_SETTINGS */                                                \
    X(GREEDY) X(TOP_K) X(TOP_P) X(MIN_P) X(MIN_KEEP) X(SIGMA) X(TYPICAL) X(EPSILON) X(ETA) X(XTC)  \
    X(TOP_H) X(PENALTIES) X(NGRAM_BAN) X(DRY) X(MIN_TOKENS) X(SKIP)                                \
    /* By an array that is present: see TD_ARRAYS */                                               \
    X(SPARSE_BIAS) X(DENSE_BIAS) X(MASK) X(BITMASK) X(IDS) X(FILTERED) X(BANNED) X(SEQUENCE_BAN)   \
    X(EXEMPT) X(DRAFTS) X(DRAFT_PROBS) X(SCORE) X(GRADIENT)                                        \
    /* By an option of the call: see plan.c */                                                     \
    X(JOINT) X(MIN_P_FIRST) X(TEMPERATURE_LAST) X(KEEP_TIES) X(TRANSFORMERS_TIES)                  \
    X(KEPT_LOGPROBS) X(UNFILTERED_LOGPROBS) X(RAW_LOGPROBS) X(MANY_DRAWS) X(TORCH_NOISE)           \
    X(DISTINCT)                                                                                    \
    X(PROPOSED)     /* a drafter's own drafts follow the history */                                \
    X(ROW_SETTINGS) /* a filter, the temperature or the count has a value for each row */          \
    /* Found on the way */                                                                         \
    X(SCATTERED)    /* on a GPU, items are misaligned, or those of a long array not adjacent */    \
    X(FAR)          /* some of the scratch is not in near memory */                                \
    X(SHARED)       /* on a GPU, several crews take a row, each for a share of its results */      \
    X(REFUSED)      /* a row's setting is refused, or its step cannot advance */                   \
    X(CEILING)      /* a filter has dropped the best tokens: see td_drop_above */                  \
    X(CHAINED)      /* an edit: the CPU builds a group's patches when it first reads it */         \
    /* For tests */                                                                                \
    X(EXACT)        /* every comparison is made in float64 */                                      \
    X(UNKNOWN)      /* stands for a new feature, which no shortcut serves */
/* clang-format on */

#define TD_X(name) TD_FEATURE_##name,
typedef enum td_feature { TD_FEATURE_NONE, TD_FEATURES(TD_X) TD_FEATURE_COUNT } td_feature;
#undef TD_X

TD_STATIC_ASSERT(TD_FEATURE_COUNT <= 8 * sizeof(td_features), "a feature is a bit of td_features");

#define TD_FEATURE_BIT(feature) ((td_features)1 << (feature) & ~(td_features)1)
#define TD_F(name) TD_FEATURE_BIT(TD_FEATURE_##name)

#define TD_EVERYTHING (~(td_features)0)
#define TD_ORDERS (TD_F(JOINT) | TD_F(MIN_P_FIRST) | TD_F(TEMPERATURE_LAST))
#define TD_TIE_RULES (TD_F(KEEP_TIES) | TD_F(TRANSFORMERS_TIES))
#define TD_EVERYDAY_FILTERS (TD_F(TOP_K) | TD_F(TOP_P) | TD_F(MIN_P) | TD_F(MIN_KEEP))
#define TD_REPEATS (TD_F(NGRAM_BAN) | TD_F(DRY))
#define TD_HISTORY_EDITS (TD_F(PENALTIES) | TD_REPEATS)
#define TD_LIST_EDITS (TD_F(BANNED) | TD_F(SEQUENCE_BAN) | TD_F(MIN_TOKENS) | TD_F(EXEMPT))
#define TD_NEED_HISTORY (TD_HISTORY_EDITS | TD_F(SEQUENCE_BAN) | TD_F(MIN_TOKENS))
#define TD_PATCHES (TD_HISTORY_EDITS | TD_LIST_EDITS | TD_F(SPARSE_BIAS))
#define TD_SCORES (TD_F(SCORE) | TD_F(GRADIENT))
#define TD_DRAFTED (TD_F(DRAFTS) | TD_F(PROPOSED))
#define TD_MASKS (TD_F(MASK) | TD_F(BITMASK))
#define TD_LOGPROBS (TD_F(KEPT_LOGPROBS) | TD_F(UNFILTERED_LOGPROBS) | TD_F(RAW_LOGPROBS))

/* What changes neither a row's values nor its kept set: the choice of draws and of results. */
#define TD_OUTCOMES                                                                         \
    (TD_LOGPROBS | TD_F(FILTERED) | TD_F(MANY_DRAWS) | TD_F(DISTINCT) | TD_F(TORCH_NOISE) | \
     TD_DRAFTED | TD_F(DRAFT_PROBS) | TD_SCORES)

/* What changes nothing but where settings, values, scratch and work lie. */
#define TD_SOURCES (TD_F(ROW_SETTINGS) | TD_F(SCATTERED) | TD_F(FAR) | TD_F(SHARED))

/* Under these, a step advances only once all rows have run: see plan/settle.h. */
#define TD_SETTLED_LATER (TD_F(DRAFTS) | TD_F(SHARED))

TD_HOST_DEVICE bool td_serves(td_features served, td_features asked) {
    return !(asked & ~served);
}

#endif
