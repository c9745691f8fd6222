/* A view is an array of any library, on any device, described in one way. */
#ifndef TD_CALL_VIEW_H
#define TD_CALL_VIEW_H

#include "call/words.h"

typedef struct tdc_view {
    const char *name; /* of the argument, for messages */
    td_array *slot;   /* its place in the call, or NULL while it has none */
    bool written;     /* the call writes it */
    bool writable;

    char *data;
    td_type type;
    int ndim;
    int device;
    int64_t shape[TDC_MAX_AXES], strides[TDC_MAX_AXES]; /* strides count bytes */
} tdc_view;

/* With no axis, on the host, and with no memory yet. */
static inline void tdc_start_view(tdc_view *view, const char *name) {
    memset(view, 0, offsetof(tdc_view, shape));
    view->name = name;
    view->device = TDC_HOST;
}

/* The number of items in a shape; INT64_MAX if there are more. */
int64_t tdc_size(int ndim, const int64_t *shape);

/* How many bytes after the first item lies item `number`, in C order. */
int64_t tdc_offset(int ndim, const int64_t *shape, const int64_t *strides, int64_t number);

static inline int64_t tdc_count_items(const tdc_view *view) {
    return tdc_size(view->ndim, view->shape);
}

static inline char *tdc_item_of(const tdc_view *view, int64_t number) {
    return view->data + tdc_offset(view->ndim, view->shape, view->strides, number);
}

void tdc_set_c_order(tdc_view *view);

/* From a view's lowest byte to its highest. No bytes if it has no memory. */
typedef struct tdc_extent {
    char *start;
    size_t bytes;
} tdc_extent;

tdc_extent tdc_extent_of(const tdc_view *view);

/* Whether the extent holds more than the view's own items. */
bool tdc_has_gaps(const tdc_view *view);

#endif
