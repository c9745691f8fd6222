/* The state of one row, which the members of a team share. */
#ifndef TD_CORE_ROW_ROW_H
#define TD_CORE_ROW_ROW_H

#include "core/base/rank.h"
#include "core/plan/plan.h"

/* One row of an array. `data` is NULL where the array is absent. */
typedef struct td_view {
    const char *data;
    int64_t stride;
    td_type type;
    bool packed; /* its whole groups can be read with vector loads */
} td_view;

/* One float32 for each group of the row. */
typedef struct td_summary {
    float *max;   /* of the edited values; +inf if one of them is bad */
    float *mass;  /* their rough total weight, for logits relative to that max */
    float *bound; /* the group's earliest arrival, and then the most that it can score */
} td_summary;

typedef struct td_table {
    td_cell *cells;
    uint32_t mask; /* their number less 1 */
} td_table;

/* What a history and a sparse bias do to the tokens that they name, in the order of slots. */
typedef struct td_patches {
    uint32_t *touched; /* a bit for each slot that has a patch */
    uint32_t *starts;  /* for each group, the number of its first patch */
    uint32_t *marks;   /* for each patch */
    float *biases;
    uint32_t *runs; /* see core/edits/repeats.h; NULL in a call without them */
    /* Where `ids` lists an id twice, its columns share the patch of the one that this names. */
    td_table twins;
} td_patches;

/* The workspace of core/edits/repeats.h. */
typedef struct td_repeats {
    uint32_t *ids, *runs;
    td_cell *breakers;
} td_repeats;

/* Where token 0 of a row lies in torch's CUDA noise. */
typedef struct td_torch_row {
    uint64_t seed, count, turn;
    uint32_t thread, threads;
} td_torch_row;

/* A range of ranks known to hold a cut, and how much lies above it and in it. */
typedef struct td_bracket {
    td_range range;
    double above;    /* a count or a mass */
    double total;    /* of the same, in the range that this one was narrowed from */
    uint32_t inside; /* a count */
} td_bracket;

/* A row's tokens stand in slots: column c is slot c + skew, so that groups follow token ids. */
typedef struct td_row {
    td_settings settings;
    bool refused[TD_SETTING_COUNT];
    td_fault fault;
    const td_plan *plan;
    uint32_t number, index[TD_ROW_AXES];

    td_view input, ids, bias, mask, bitmask;
    uint32_t count, skew, groups;
    uint32_t first_id; /* of slot 0, where there are no `ids` */
    uint32_t id_limit, flip;
    uint32_t bitmask_words;
    float blank; /* what a banned token and an empty slot hold */
    bool logits, greedy, exact;
    bool edited;    /* reading a span takes more than loading it */
    bool patched;   /* `patches` is filled in */
    bool weighed;   /* the summary has masses */
    bool races;     /* the draw is likely to need the groups' earliest arrivals */
    bool has_draft; /* it has a draft to accept or reject by chance */
    uint8_t noise, race_kind;
    td_rank ceiling;  /* the last edit, which bans the tokens that rank above it */
    float mass_scale; /* log2(e) over the temperature that the filters see */

    td_summary summary;
    uint32_t *queue; /* groups to open */
    char *near;      /* starts with the shortlist */
    uint32_t list_size;
    td_bracket found; /* from the member that finds a cut to the rest */

    td_patches patches;
    td_cell *cells; /* room for a table of `ids` */
    td_repeats repeats;

    td_torch_row torch;
    int64_t draft;
    td_view draft_probs;
    double *draft_sums; /* of those, for each slice */
} td_row;

#endif
