/* The part of a call that only the Python binding uses, and that may change between versions. */
#ifndef TD_CORE_PLAN_EXTRAS_H
#define TD_CORE_PLAN_EXTRAS_H

#include <stdbool.h>

#include "tokendraw.h"

#include "core/base/portable.h"

/* What a test can force. */
enum {
    TD_FORCE_EXACT = 1,        /* settle every comparison in float64 */
    TD_FORCE_NO_CLUSTERS = 2,  /* run as on a GPU older than sm_90 */
    TD_FORCE_NO_SHORTCUTS = 4, /* run as for a new feature */
    TD_FORCE_PAST_PLAIN = 8,   /* take a later kernel than that one */
    TD_FORCE_PAST_SERVE = 16,
    TD_FORCE_BULK = 32, /* hold any rows in registers that fit, however few */
    TD_FORCE_NO_BULK = 64
};

/* What a test can count: the rows that each kernel takes, that each finish settles, and that each
 * saving helps. */
/* clang-format off */
#define TD_ROUTES(X)                                 \
    X(plain) X(serve) X(bulk) X(general)             \
    X(greedy) X(top_k) X(race) X(cut) X(held) X(finish) \
    X(short) X(forecast) X(blocks) X(timetable)      \
    X(streamed) X(tallied) X(deferred) X(surveyed) X(best_patched) X(quickly_patched)
/* clang-format on */

#define TD_X(name) TD_ROUTE_##name,
typedef enum td_route { TD_ROUTES(TD_X) TD_ROUTE_COUNT } td_route;
#undef TD_X

/* All 0, but in tests and while tuning. */
typedef struct td_trial {
    uint32_t forced;
    uint16_t crew, threads; /* on a GPU: the blocks for a row, and the threads of each */
    uint32_t *counts;       /* one for each route, where the call's device can write */
} td_trial;

typedef enum td_noise_source { TD_OWN_NOISE, TD_TORCH_CPU, TD_TORCH_CUDA } td_noise_source;

/* With torch's noise a call makes one draw, and a row's lane is its place in torch's tensor. */
typedef struct td_torch {
    td_noise_source source;
    uint32_t vocab_size; /* the tensor's width, which no id may reach; 0 for none */
    uint32_t threads;    /* CUDA: of the kernel that would fill the tensor */
    uint64_t offset;     /* CUDA: the generator's */
    td_array twisted;    /* CPU: for each token id, two outputs of MT19937 before tempering */
} td_torch;

typedef enum td_verify { TD_NO_DRAFTS, TD_BY_TOKEN, TD_BY_CHANCE } td_verify;

/* Column `where` of the draft's probabilities holds `value`; or `where` is -1, and all are 0. */
#define TD_CAUSE_DRAFT TD_CAUSE_PRIVATE

typedef struct td_extras {
    td_trial trial;
    td_torch torch;

    /* NULL, or what the threads of a host call ask between rows, and in a row's long loops. Once it
     * is true it must stay so. The call then ends soon, and what it wrote means nothing. */
    bool (*must_stop)(void);

    /* To verify drafts, row axis 0 runs over the positions of a sequence. Settings, the history,
     * `drafts` and `emitted` have stride 0 along it, and a position gets one token. */
    td_verify verify;
    td_array drafts;      /* integers, one fewer than the positions */
    td_array draft_probs; /* floats, one for each column; not read at the last position */
    td_array emitted;     /* TD_INT64, written */
} td_extras;

#endif
