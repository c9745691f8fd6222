/* The settings that may differ from row to row: their one table, and which values they refuse. */
#ifndef TD_CORE_PLAN_SETTINGS_H
#define TD_CORE_PLAN_SETTINGS_H

#include "core/base/items.h"
#include "core/base/portable.h"
#include "core/plan/features.h"

/* What a setting accepts. The integer domains come first. */
typedef enum td_domain {
    TD_ANY_INTEGER,
    TD_FROM_ONE,
    TD_WORD,    /* [0, 2^32) */
    TD_COLUMNS, /* [0, number of columns] */
    TD_FLAG,    /* a bool */
    TD_BITS,    /* any integer, taken mod 2^64 */
    TD_NOT_NAN,
    TD_FINITE,
    TD_POSITIVE /* and finite */
} td_domain;

/* When a setting switches its feature on. The first three compare it with its default. */
typedef enum td_switch {
    TD_ON_ABOVE,
    TD_ON_BELOW,
    TD_ON_UNLIKE,
    TD_ON_UP_TO_0,
    TD_ON_NEVER
} td_switch;

/* The groups of docs/api.md, which say what functions take a setting or an array. */
typedef enum td_keyword_group {
    TD_IN_INPUT,
    TD_IN_FILTER,
    TD_IN_EDIT,
    TD_IN_COLUMNS,
    TD_IN_NOISE,
    TD_IN_RUN,
    TD_IN_VERIFY,
    TD_IN_SCORE,
    TD_IN_RESULT
} td_keyword_group;

/* X(field of td_call, integer or real, domain, default, group, when it is on, its feature) */
/* clang-format off */
#define TD_SETTINGS(X)                                                                             \
    X(top_k,                integer, TD_ANY_INTEGER, 0,      FILTER,  ABOVE,   TOP_K)              \
    X(min_keep,             integer, TD_FROM_ONE,    1,      FILTER,  ABOVE,   MIN_KEEP)           \
    X(top_p,                real,    TD_NOT_NAN,     1,      FILTER,  BELOW,   TOP_P)              \
    X(min_p,                real,    TD_NOT_NAN,     0,      FILTER,  ABOVE,   MIN_P)              \
    X(temperature,          real,    TD_FINITE,      1,      EDIT,    UP_TO_0, GREEDY)             \
    X(repetition_penalty,   real,    TD_POSITIVE,    1,      EDIT,    UNLIKE,  PENALTIES)          \
    X(frequency_penalty,    real,    TD_FINITE,      0,      EDIT,    UNLIKE,  PENALTIES)          \
    X(presence_penalty,     real,    TD_FINITE,      0,      EDIT,    UNLIKE,  PENALTIES)          \
    X(history_length,       integer, TD_ANY_INTEGER, TD_ALL, EDIT,    NEVER,   NONE)               \
    X(history_start,        integer, TD_ANY_INTEGER, 0,      EDIT,    NEVER,   NONE)               \
    X(penalty_window,       integer, TD_ANY_INTEGER, 0,      EDIT,    NEVER,   NONE)               \
    X(prompt_length,        integer, TD_ANY_INTEGER, 0,      EDIT,    NEVER,   NONE)               \
    X(no_repeat_ngram_size, integer, TD_ANY_INTEGER, 0,      EDIT,    ABOVE,   NGRAM_BAN)          \
    X(ngram_window,         integer, TD_ANY_INTEGER, 0,      EDIT,    NEVER,   NONE)               \
    X(dry_multiplier,       real,    TD_FINITE,      0,      EDIT,    UNLIKE,  DRY)                \
    X(dry_base,             real,    TD_POSITIVE,    1.75,   EDIT,    NEVER,   NONE)               \
    X(dry_allowed_length,   integer, TD_ANY_INTEGER, 2,      EDIT,    NEVER,   NONE)               \
    X(dry_window,           integer, TD_ANY_INTEGER, 0,      EDIT,    NEVER,   NONE)               \
    X(min_tokens,           integer, TD_ANY_INTEGER, 0,      EDIT,    ABOVE,   MIN_TOKENS)         \
    X(top_n_sigma,          real,    TD_NOT_NAN,     0,      FILTER,  ABOVE,   SIGMA)              \
    X(top_h,                real,    TD_NOT_NAN,     1,      FILTER,  BELOW,   TOP_H)              \
    X(typical_p,            real,    TD_NOT_NAN,     1,      FILTER,  BELOW,   TYPICAL)            \
    X(epsilon_cutoff,       real,    TD_NOT_NAN,     0,      FILTER,  ABOVE,   EPSILON)            \
    X(eta_cutoff,           real,    TD_NOT_NAN,     0,      FILTER,  ABOVE,   ETA)                \
    X(xtc_probability,      real,    TD_NOT_NAN,     0,      FILTER,  ABOVE,   XTC)                \
    X(xtc_threshold,        real,    TD_NOT_NAN,     0.1,    FILTER,  NEVER,   NONE)               \
    X(count,                integer, TD_COLUMNS,     TD_ALL, COLUMNS, NEVER,   NONE)               \
    X(skip,                 integer, TD_FLAG,        0,      RUN,     ABOVE,   SKIP)               \
    X(seed,                 integer, TD_BITS,        0,      NOISE,   NEVER,   NONE)               \
    X(step,                 integer, TD_WORD,        0,      NOISE,   NEVER,   NONE)               \
    X(lane,                 integer, TD_WORD,        TD_DEFAULT_LANE, NOISE, NEVER, NONE)
/* clang-format on */

#define TD_X(name, ...) TD_SETTING_##name,
enum { TD_SETTINGS(TD_X) TD_SETTING_COUNT };
#undef TD_X

typedef int64_t td_value_integer;
typedef float td_value_real;

typedef union td_value {
    td_value_integer integer;
    td_value_real real;
} td_value;

/* One row's settings, by name or by number. */
typedef union td_settings {
#define TD_X(name, kind, ...) __attribute__((aligned(8))) td_value_##kind name;
    struct {
        TD_SETTINGS(TD_X)
    };
#undef TD_X
    td_value all[TD_SETTING_COUNT];
} td_settings;

TD_STATIC_ASSERT(TD_SETTING_COUNT <= UINT8_MAX, "the plan numbers it in a byte");

/* What every filter's settings switch on. A greedy row has none of it. */
#define TD_IF_FILTER(name, kind, domain, initial, group, when, feature) \
    | (TD_IN_##group == TD_IN_FILTER ? TD_F(feature) : 0)
#define TD_FILTERS (0 TD_SETTINGS(TD_IF_FILTER))

/* The features under which a row's values are read as they were given. */
#define TD_AS_GIVEN                                                                    \
    (TD_F(GREEDY) | TD_FILTERS | TD_ORDERS | TD_TIE_RULES | TD_OUTCOMES | TD_SOURCES | \
     TD_F(EXACT) | TD_F(REFUSED) | TD_F(SKIP))

/* Under these, a row's memo tells all that its gradient needs: the kept set is its best tokens. */
#define TD_MEMO_SERVES                                                                        \
    (TD_SCORES | TD_LOGPROBS | TD_ORDERS | TD_TIE_RULES | TD_F(ROW_SETTINGS) | TD_F(GREEDY) | \
     (TD_FILTERS & ~(TD_F(TYPICAL) | TD_F(XTC))))

TD_HOST_DEVICE bool td_domain_is_integer(td_domain domain) {
    return domain <= TD_BITS;
}

TD_HOST_DEVICE bool td_is_on(td_switch when, td_domain domain, td_value given, td_value initial) {
    const bool integer = td_domain_is_integer(domain);
    const bool above = integer ? given.integer > initial.integer : given.real > initial.real;
    const bool below = integer ? given.integer < initial.integer : given.real < initial.real;
    return (when == TD_ON_ABOVE && above) || (when == TD_ON_BELOW && below) ||
           (when == TD_ON_UNLIKE && (above || below)) || (when == TD_ON_UP_TO_0 && given.real <= 0);
}

TD_HOST_DEVICE bool td_accepts(td_domain domain, td_value value, int64_t columns) {
    switch (domain) {
    case TD_FROM_ONE: return value.integer >= 1;
    case TD_FLAG: return value.integer >= 0;
    case TD_WORD: return value.integer >= 0 && value.integer <= UINT32_MAX;
    case TD_COLUMNS: return value.integer >= 0 && value.integer <= columns;
    case TD_NOT_NAN: return fabsf(value.real) <= INFINITY;
    case TD_FINITE: return fabsf(value.real) <= FLT_MAX;
    case TD_POSITIVE: return value.real > 0 && value.real <= FLT_MAX;
    default: return true;
    }
}

/* Reads a setting from an item of any number type. False if the value is refused. */
TD_HOST_DEVICE bool td_read_setting(td_domain domain, const char *item, td_type type,
                                    int64_t columns, td_value *value) {
    const uint64_t bits = td_load_bits(item, td_type_size(type));
    if (!td_domain_is_integer(domain)) {
        value->real = td_float_from(bits, type);
    } else if (td_is_float(type)) {
        double real = td_double_from(bits, type);
        if (!(fabs(real) <= DBL_MAX) || real != trunc(real))
            return false;
        value->integer = (int64_t)TD_MAX(TD_MIN(real, 0x1p62), -0x1p62);
    } else {
        value->integer =
            domain == TD_BITS && type == TD_UINT64 ? (int64_t)bits : td_integer_from(bits, type);
    }
    return td_accepts(domain, *value, columns);
}

#endif
