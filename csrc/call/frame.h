/* A frame is one call on its way from a front end to the C API: its arrays as views, lined up with
 * the input's axes, and the td_call that they make.
 *
 * A front end starts a frame, gives it the input, then the settings and the other arrays, checks
 * the writes, adds the results, and runs each part. A function of this folder fails by returning
 * false, with the frame's error set unless it was one of the front end's hooks that failed. */
#ifndef TD_CALL_FRAME_H
#define TD_CALL_FRAME_H

#include "call/view.h"
#include "core/plan/arrays.h"
#include "core/plan/extras.h"
#include "core/plan/features.h"
#include "core/plan/settings.h"

/* Each has a slot of its own, but torch's noise, which stands in for the seed. The 1 is the
 * memo's. */
#define TDC_MAX_VIEWS (TD_SETTING_COUNT + TD_ARRAY_COUNT + 1 + TD_COMPLETIONS_ARRAYS)

#define TDC_NO_AXIS (-1)

typedef enum tdc_error { TDC_NO_ERROR, TDC_TYPE_ERROR, TDC_VALUE_ERROR } tdc_error;

/* What a front end can do for a frame. Any may be NULL. Each ends the call by returning false. */
typedef struct tdc_hooks {
    bool (*warn)(const char *message);
    bool (*may_go_on)(void); /* asked in a long loop */

    /* Whether views whose extents meet share a byte. Without it they count as sharing. */
    bool (*compare)(const tdc_view *a, const tdc_view *b, bool *shared);
} tdc_hooks;

typedef struct tdc_purpose {
    bool logits; /* else the input holds probabilities */
    bool draws;  /* else the call gives filtered rows, or scores */
    bool verifies;
    bool scores;
} tdc_purpose;

typedef struct tdc_frame {
    tdc_purpose purpose;
    const tdc_hooks *hooks;
    tdc_error error;

    /* NULL when settings are only being checked; then any shape and device will do. */
    tdc_view *input;
    int lead; /* the number of leading axes */
    int64_t rows, columns;
    /* In verify, the last of those runs over positions, and settings have only the `outer` ones. */
    int outer;
    int64_t positions;
    int device;

    int64_t draws, logprobs; /* the last axes of results, or TDC_NO_AXIS */
    bool ranks;              /* in score, whose tokens have `draws` as their last axis */
    td_features named;       /* of the settings that were given, be they on or off */
    int view_count;

    td_call call;
    td_extras extras;
    td_completions completions; /* unset unless `extras` points to it */

    /* One that has a slot has lead + 1 axes, and stride 0 wherever its size is 1. Sequences have
     * one more, which counts them. */
    tdc_view views[TDC_MAX_VIEWS];
    char message[1024]; /* of the error */
} tdc_frame;

/* The head of a for loop. */
#define TDC_EACH_VIEW(view, f)           \
    tdc_view *view = (f)->views;         \
    view < (f)->views + (f)->view_count; \
    view++

void tdc_start(tdc_frame *f, tdc_purpose purpose, const tdc_hooks *hooks);

/* For the front end to describe an array in. */
tdc_view *tdc_add_view(tdc_frame *f, const char *name);

/* NULL if the slot is empty. */
tdc_view *tdc_view_in(tdc_frame *f, const td_array *slot);

/* The first item that a bound view has for a row. */
char *tdc_row_of(const tdc_frame *f, const tdc_view *view, int64_t row);

/* These set the error, and return false. */
__attribute__((cold, format(printf, 3, 4))) bool tdc_refuse(tdc_frame *f, tdc_error error,
                                                            const char *format, ...);
bool tdc_refuse_type(tdc_frame *f, const tdc_view *view, const char *wanted);

/* A view must be on the input's device, or be read from the host. */
bool tdc_check_device(tdc_frame *f, const tdc_view *view);

#endif
