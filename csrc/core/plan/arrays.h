/* The arrays of a call: their one table. */
#ifndef TD_CORE_PLAN_ARRAYS_H
#define TD_CORE_PLAN_ARRAYS_H

#include "core/base/portable.h"

/* Sets of types */
#define TD_ONLY(type) (1u << (type))
#define TD_INTEGERS (TD_ONLY(TD_FLOAT16) - TD_ONLY(TD_INT8))
#define TD_FLOATS (TD_ONLY(TD_INDEX) - TD_ONLY(TD_FLOAT16))
#define TD_NUMBERS (TD_INTEGERS | TD_FLOATS)
#define TD_FLAGS TD_ONLY(TD_BOOL)
#define TD_WORDS (TD_ONLY(TD_INT32) | TD_ONLY(TD_UINT32))
#define TD_TOKENS (TD_ONLY(TD_INT32) | TD_ONLY(TD_INT64))
#define TD_LONGS TD_ONLY(TD_INT64)
#define TD_REALS TD_ONLY(TD_FLOAT32)

/* The least and the greatest length */
#define TD_LIKE(other) call->other.length, call->other.length
#define TD_LIKE_EITHER(one, other) TD_LENGTH_OF(one, other), TD_LENGTH_OF(one, other)
#define TD_LENGTH_OF(one, other) (call->one.type != TD_NONE ? call->one.length : call->other.length)
#define TD_FROM(shortest, longest) (shortest), (longest)

/* X(field of td_call, its types, its lengths, group, the feature that it brings)
 * The call writes those of the group RESULT, and reads the rest. */
/* clang-format off */
#define TD_ARRAYS(X)                                                                          \
    X(input,            TD_FLOATS,   TD_FROM(1, TD_MAX_TOKENS),      INPUT,   NONE)           \
    X(tokens,           TD_TOKENS,   TD_FROM(1, TD_MAX_ITEMS),       RESULT,  NONE)           \
    X(ids,              TD_INTEGERS, TD_LIKE(input),                 COLUMNS, IDS)            \
    X(bias,             TD_NUMBERS,  TD_LIKE(input),                 EDIT,    DENSE_BIAS)     \
    X(mask,             TD_FLAGS,    TD_LIKE(input),                 EDIT,    MASK)           \
    X(bitmask,          TD_WORDS,    TD_FROM(0, INT64_MAX),          EDIT,    BITMASK)        \
    X(history,          TD_INTEGERS, TD_FROM(0, TD_MAX_ITEMS),       EDIT,    NONE)           \
    X(dry_breakers,     TD_INTEGERS, TD_FROM(0, TD_MAX_ITEMS),       EDIT,    NONE)           \
    X(bias_ids,         TD_INTEGERS, TD_FROM(0, TD_MAX_TOKENS / 2),  EDIT,    SPARSE_BIAS)    \
    X(bias_values,      TD_NUMBERS,  TD_LIKE(bias_ids),              EDIT,    NONE)           \
    X(banned,           TD_INTEGERS, TD_FROM(0, TD_MAX_ITEMS),       EDIT,    BANNED)         \
    X(banned_sequences, TD_INTEGERS, TD_FROM(0, TD_MAX_ITEMS),       EDIT,    SEQUENCE_BAN)   \
    X(stop_tokens,      TD_INTEGERS, TD_FROM(0, TD_MAX_ITEMS),       EDIT,    NONE)           \
    X(exempt,           TD_INTEGERS, TD_FROM(0, TD_MAX_ITEMS),       FILTER,  EXEMPT)         \
    X(logprob,          TD_REALS,    TD_LIKE_EITHER(scored, tokens), RESULT,  NONE)           \
    X(top_ids,          TD_LONGS,    TD_FROM(0, TD_MAX_ITEMS),       RESULT,  NONE)           \
    X(top_logprobs,     TD_REALS,    TD_LIKE(top_ids),               RESULT,  NONE)           \
    X(support,          TD_LONGS,    TD_FROM(0, 1),                  RESULT,  NONE)           \
    X(entropy,          TD_REALS,    TD_FROM(0, 1),                  RESULT,  NONE)           \
    X(filtered,         TD_REALS,    TD_LIKE(input),                 RESULT,  FILTERED)       \
    X(scored,           TD_INTEGERS, TD_FROM(0, TD_MAX_ITEMS),       SCORE,   SCORE)          \
    X(rank,             TD_LONGS,    TD_LIKE(scored),                RESULT,  NONE)           \
    X(logprob_grad,     TD_FLOATS,   TD_LIKE(scored),                SCORE,   NONE)           \
    X(entropy_grad,     TD_FLOATS,   TD_FROM(1, 1),                  SCORE,   NONE)           \
    X(gradient,         TD_FLOATS,   TD_LIKE(input),                 RESULT,  GRADIENT)       \
    X(drafts,           TD_INTEGERS, TD_FROM(0, TD_MAX_ITEMS),       VERIFY,  NONE)           \
    X(draft_probs,      TD_FLOATS,   TD_FROM(0, call->input.length), VERIFY,  DRAFT_PROBS)    \
    X(emitted,          TD_LONGS,    TD_FROM(1, 1),                  RESULT,  DRAFTS)
/* clang-format on */

#define TD_X(name, ...) TD_ARRAY_##name,
enum { TD_ARRAYS(TD_X) TD_ARRAY_COUNT };
#undef TD_X

/* The field itself, or the `ids` that td_sequences start with. */
#define TD_ARRAY_OF(call, name) ((td_array *)&(call)->name)

#endif
