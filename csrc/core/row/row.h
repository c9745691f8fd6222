/* The state of one row, which the members of a team share. */
#ifndef TD_CORE_ROW_ROW_H
#define TD_CORE_ROW_ROW_H

#include "core/plan/plan.h"

/* One row of an array. `data` is NULL where the array has no items. */
typedef struct td_view {
    char *data;
    int64_t stride;
    td_type type;
    bool packed; /* it can be read with vector loads */
} td_view;

/* Places from `start` to `end` - 1. */
typedef struct td_stretch {
    uint32_t start, end;
} td_stretch;

typedef struct td_table {
    td_cell *cells;
    uint32_t mask; /* their number less 1 */
} td_table;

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

typedef struct td_totals {
    double mass;
    double moment; /* the sum of w ln w */
    double count;
} td_totals;

/* What a pass finds in a range of ranks, and in a part of it: see core/select/survey.h. */
typedef struct td_survey {
    double mass, moment;             /* of the range */
    double mass_above, moment_above; /* of what it has above the part */
    uint32_t above, inside;          /* counts */
    float least, most;               /* of the values inside */
} td_survey;

typedef struct td_row {
    union {
        struct {
            TD_FACTS
        };
        td_facts facts;
    };
    td_stretch slice; /* the groups that this team summarises and reads */
    uint32_t number, index[TD_ROW_AXES];
    uint32_t share;       /* if the row is SHARED */
    uint32_t greatest_id; /* of the slice's `ids`, once they are checked */
    uint32_t proposed;    /* the drafts that follow the history, if the row is PROPOSED */
    uint32_t entered;     /* see core/draw/distinct.h */
    const td_plan *plan;

    td_settings settings;
    union {
        struct {
#define TD_X(name, ...) td_view name;
            TD_ARRAYS(TD_X)
#undef TD_X
        };
        td_view views[TD_ARRAY_COUNT];
    };
    union {
        td_scratch scratch;
        char *pieces[TD_PIECE_COUNT];
    };

    td_bracket found; /* from the member that finds a cut to the rest */
    td_table twins;   /* where `ids` lists an id twice: the column whose patch the others share */
    td_table spared;  /* of `exempt`, once XTC has lowered the ceiling */
    td_totals cut_totals; /* see `totalled_to` */
    td_totals tally;
    float tally_max;
    td_torch_row torch;
    union {
        int64_t draft;
        td_rank given; /* the scored token's, where keep_given may add it */
    };
    union {
        double draft_total; /* of draft_probs */
        float guessed[2];   /* without them: bounds on td_guess_nucleus's total, or 0 until known */
    };
} __attribute__((aligned(16))) td_row;

#endif
