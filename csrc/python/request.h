/* A request is one Python call: its arguments, and a frame with an operand for each view. A
 * function that takes one may also fail with only the frame's error set. */
#ifndef TD_PYTHON_REQUEST_H
#define TD_PYTHON_REQUEST_H

#include "python/binding.h"

#include "call/frame.h"
#include "call/results.h"
#include "python/keywords.h"
#include "python/operand.h"

typedef enum check_mode { CHECK_DEFAULT, CHECK_ALWAYS, CHECK_NEVER } check_mode;

/* Who allocates a call's results. */
typedef enum maker { BY_NUMPY, BY_TORCH, BY_CUPY, BY_EXCHANGE, BY_HELPER } maker;

typedef struct request {
    const signature *function;
    PyObject *given[KEY_COUNT];

    operand *input; /* NULL when settings are only being checked */
    void *stream;
    check_mode check;

    bool seed_repeats; /* the caller gave integers, and no generator */
    bool torch_seed;
    PyObject *stream_before; /* owned: what undoes the taking of torch's noise, or NULL */

    operand *out;
    operand *results; /* the first of those made for the call, which come last */
    maker maker;
    int64_t scalars[TDC_MOST_RESULTS]; /* the memory of those that become NumPy scalars */

    operand operands[TDC_MAX_VIEWS];
    tdc_frame frame;
} request;

/* The head of a for loop. */
#define EACH_OPERAND(op, r)                     \
    operand *op = (r)->operands;                \
    op < (r)->operands + (r)->frame.view_count; \
    op++

void tdpy_start_request(request *r, const signature *function);

/* One with a new view, and no array yet. */
operand *tdpy_new_operand(request *r, const char *name);

/* A new operand that reads `object`, which must be on the host or on the input's device. */
operand *tdpy_add_operand(request *r, const char *name, PyObject *object, bool written);

/* The same, to be read. It takes over the reference, which is NULL after an error. */
tdc_view *tdpy_add_converted(request *r, const char *name, PyObject *converted);

static inline operand *tdpy_operand_of(request *r, const tdc_view *view) {
    return &r->operands[view - r->frame.views];
}

#endif
