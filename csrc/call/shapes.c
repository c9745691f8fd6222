#include "call/shapes.h"

#include <stdio.h>

#include "core/base/portable.h"

bool tdc_refuse_shape(tdc_frame *f, const tdc_view *view, const char *wanted) {
    return tdc_refuse(f, TDC_VALUE_ERROR, "%s has shape %s and %s %s; pass %s", view->name,
                      tdc_say_shape(view->ndim, view->shape).text, f->input->name,
                      tdc_say_shape(f->input->ndim, f->input->shape).text, wanted);
}

void tdc_bind(tdc_frame *f, tdc_view *view, td_array *slot) {
    if (view->ndim == f->lead)
        view->shape[view->ndim++] = 1;
    for (int axis = 0; axis < view->ndim; axis++)
        if (view->shape[axis] == 1)
            view->strides[axis] = 0;
    view->slot = slot;
    slot->type = view->type;
    slot->length = view->shape[f->lead];
}

/* Whether the operand's first `count` axes are the input's from `first` on, or of size 1. */
static bool axes_fit(const tdc_frame *f, const tdc_view *view, int first, int count) {
    for (int axis = 0; axis < count; axis++)
        if (view->shape[axis] != 1 && view->shape[axis] != f->input->shape[first + axis])
            return false;
    return true;
}

/* Puts axes of size 1 in front, until there are `ndim`. */
static void widen(tdc_view *view, int ndim) {
    int added = ndim - view->ndim;
    for (int axis = ndim; axis-- > 0;) {
        view->shape[axis] = axis < added ? 1 : view->shape[axis - added];
        view->strides[axis] = axis < added ? 0 : view->strides[axis - added];
    }
    view->ndim = ndim;
}

/* A lone row or sequence may have its operands as a batch of one. */
static void drop_batch_of_one(const tdc_frame *f, tdc_view *view) {
    if (f->outer == 0 && view->ndim == 2 && view->shape[0] == 1) {
        view->ndim = 1;
        view->shape[0] = view->shape[1];
        view->strides[0] = view->strides[1];
    }
}

/* The operand's `count` leading axes are taken for the input's from `taken` on. */
static bool warn_of_other_axes(const tdc_frame *f, const tdc_view *view, int taken, int count) {
    if (count < 1 || tdc_size(count, view->shape) < 2 || !f->hooks->warn)
        return true;
    for (int first = 0; first + count <= f->lead; first++) {
        if (first == taken || !axes_fit(f, view, first, count))
            continue;
        char message[256];
        snprintf(message, sizeof message,
                 "%s has %d axes and %s %d. Its first is taken for axis %d, but would fit "
                 "axis %d too. Give it all %d axes, with size 1 where it is shared.",
                 view->name, view->ndim, f->input->name, f->lead + 1, taken, first, f->lead + 1);
        return f->hooks->warn(message);
    }
    return true;
}

void tdc_bind_outer(tdc_frame *f, tdc_view *view, td_array *slot) {
    const int position = f->outer; /* the axis that verify has beyond the outer ones */
    if (position >= 0 && position < f->lead) {
        view->shape[position + 1] = view->ndim > position ? view->shape[position] : 1;
        view->strides[position + 1] = view->ndim > position ? view->strides[position] : 0;
        view->shape[position] = 1;
        view->ndim = f->lead + 1;
    }
    tdc_bind(f, view, slot);
}

bool tdc_bind_per_row(tdc_frame *f, tdc_view *view, td_array *slot) {
    if (!f->input)
        return true;
    if (view->ndim == 0)
        widen(view, f->outer);
    bool has_axes =
        view->ndim == f->outer || (view->ndim == f->outer + 1 && view->shape[f->outer] == 1);
    if (!has_axes || !axes_fit(f, view, 0, f->outer))
        return tdc_refuse_shape(
            f, view,
            f->outer < f->lead
                ? "a scalar, or an array with the axes before the positions"
                : "a scalar, or an array with every leading axis, at its size or at 1");
    tdc_bind_outer(f, view, slot);
    return true;
}

bool tdc_bind_lists(tdc_frame *f, tdc_view *view, td_array *slot) {
    if (!f->input)
        return true;
    drop_batch_of_one(f, view);
    if (view->ndim == 1)
        widen(view, f->outer + 1);
    const bool by_position = slot == &f->call.bitmask && view->ndim == f->lead + 1;
    const int axes = by_position ? f->lead : f->outer;
    if (view->ndim != axes + 1 || !axes_fit(f, view, 0, axes))
        return tdc_refuse_shape(f, view,
                                f->outer < f->lead
                                    ? "one axis for all sequences, or their axes and one more"
                                    : "one axis for all rows, or every leading axis and one more");
    (by_position ? tdc_bind : tdc_bind_outer)(f, view, slot);
    return true;
}

bool tdc_bind_broadcast(tdc_frame *f, tdc_view *view, td_array *slot) {
    if (!f->input)
        return true;
    drop_batch_of_one(f, view);
    const bool by_position = view->ndim == f->lead + 1;
    const int axes = by_position ? f->lead : f->outer, own = view->ndim - 1;
    const bool columns_fit = own < 0 || view->shape[own] == 1 || view->shape[own] == f->columns;
    if (own > axes || !columns_fit || !axes_fit(f, view, axes - own, own))
        return tdc_refuse_shape(f, view, "an array that broadcasts to the input");
    if (!warn_of_other_axes(f, view, axes - own, own))
        return false;
    widen(view, axes + 1);
    (by_position ? tdc_bind : tdc_bind_outer)(f, view, slot);
    slot->length = f->columns;
    return true;
}

bool tdc_bind_exact(tdc_frame *f, tdc_view *view, td_array *slot, int64_t length) {
    if (!f->input)
        return true;
    int64_t shape[TDC_MAX_AXES];
    memcpy(shape, f->input->shape, (size_t)f->lead * sizeof *shape);
    shape[f->lead] = length;
    int ndim = f->lead + (length != TDC_NO_AXIS);
    if (view->ndim != ndim || memcmp(view->shape, shape, (size_t)ndim * sizeof *shape) != 0)
        return tdc_refuse(f, TDC_VALUE_ERROR, "%s has shape %s; pass an array of shape %s",
                          view->name, tdc_say_shape(view->ndim, view->shape).text,
                          tdc_say_shape(ndim, shape).text);
    tdc_bind(f, view, slot);
    return true;
}

static bool measure_input(tdc_frame *f, const tdc_view *input) {
    f->lead = input->ndim - 1;
    f->rows = tdc_size(f->lead, input->shape);
    f->columns = input->ndim ? input->shape[f->lead] : 0;
    const bool verifies = f->purpose.verifies;
    f->outer = f->lead - verifies;
    f->positions = !verifies ? 1 : f->outer < 0 ? 0 : input->shape[f->outer];
    const char *way_out = NULL;
    if (f->positions == 0 || f->positions > TD_MAX_ITEMS + 1)
        way_out = "pass an array of shape (..., d + 1, vocab), for d drafts from 0 to 2**24";
    else if (f->columns == 0)
        way_out = "pass an array of shape (..., vocab), with at least one column";
    else if (f->columns > TD_MAX_TOKENS)
        way_out = "pass at most 2**31 columns";
    else if (f->rows >= TD_MAX_TOKENS)
        way_out = "pass fewer than 2**31 rows";
    return !way_out || tdc_refuse(f, TDC_VALUE_ERROR, "%s has shape %s; %s", input->name,
                                  tdc_say_shape(input->ndim, input->shape).text, way_out);
}

bool tdc_take_input(tdc_frame *f, tdc_view *input) {
    if (!measure_input(f, input))
        return false;
    f->input = input;
    f->device = input->device;
    tdc_bind(f, input, &f->call.input);
    return true;
}
