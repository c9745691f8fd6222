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
#define TD_FROM(shortest, longest) (shortest), (longest)

/* X(field, of td_call or td_extras, its types, its lengths, group, the feature that it brings)
 * The call writes those of the group RESULT, and reads the rest. */
/* clang-format off */
#define TD_ARRAYS(X)                                                                         \
    X(input,        call,   TD_FLOATS,   TD_FROM(1, TD_MAX_TOKENS),     INPUT,   NONE)        \
    X(tokens,       call,   TD_TOKENS,   TD_FROM(1, TD_MAX_ITEMS),      RESULT,  NONE)        \
    X(ids,          call,   TD_INTEGERS, TD_LIKE(input),                COLUMNS, IDS)         \
    X(bias,         call,   TD_NUMBERS,  TD_LIKE(input),                EDIT,    DENSE_BIAS)  \
    X(mask,         call,   TD_FLAGS,    TD_LIKE(input),                EDIT,    MASK)        \
    X(bitmask,      call,   TD_WORDS,    TD_FROM(0, INT64_MAX),         EDIT,    BITMASK)     \
    X(history,      call,   TD_INTEGERS, TD_FROM(0, TD_MAX_ITEMS),      EDIT,    NONE)        \
    X(dry_breakers, call,   TD_INTEGERS, TD_FROM(0, TD_MAX_ITEMS),      EDIT,    NONE)        \
    X(bias_ids,     call,   TD_INTEGERS, TD_FROM(0, TD_MAX_TOKENS / 2), EDIT,    SPARSE_BIAS) \
    X(bias_values,  call,   TD_NUMBERS,  TD_LIKE(bias_ids),             EDIT,    NONE)        \
    X(logprob,      call,   TD_REALS,    TD_LIKE(tokens),               RESULT,  NONE)        \
    X(top_ids,      call,   TD_LONGS,    TD_FROM(0, TD_MAX_ITEMS),      RESULT,  NONE)        \
    X(top_logprobs, call,   TD_REALS,    TD_LIKE(top_ids),              RESULT,  NONE)        \
    X(support,      call,   TD_LONGS,    TD_FROM(0, 1),                 RESULT,  NONE)        \
    X(entropy,      call,   TD_REALS,    TD_FROM(0, 1),                 RESULT,  NONE)        \
    X(filtered,     call,   TD_REALS,    TD_LIKE(input),                RESULT,  FILTERED)    \
    X(drafts,       extras, TD_INTEGERS, TD_FROM(0, TD_MAX_ITEMS),      VERIFY,  NONE)        \
    X(draft_probs,  extras, TD_FLOATS,   TD_LIKE(input),                VERIFY,  NONE)        \
    X(emitted,      extras, TD_LONGS,    TD_FROM(1, 1),                 RESULT,  NONE)
/* clang-format on */

#define TD_X(name, ...) TD_ARRAY_##name,
enum { TD_ARRAYS(TD_X) TD_ARRAY_COUNT };
#undef TD_X

#endif
