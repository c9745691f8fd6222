/* The part of a call that only the Python binding uses, and that may change between versions. */
#ifndef TD_CORE_PLAN_EXTRAS_H
#define TD_CORE_PLAN_EXTRAS_H

#include <stdbool.h>

#include "tokendraw.h"

#include "core/base/portable.h"

/* Flags that force the rare branches, for tests. */
typedef enum td_route {
    TD_ROUTE_EXACT = 1,      /* settle every comparison in float64 */
    TD_ROUTE_NO_CLUSTERS = 2 /* run as on a GPU older than sm_90 */
} td_route;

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
    uint32_t routes;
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
