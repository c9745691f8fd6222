#include "call/overlap.h"

#include <stdlib.h>

#include "core/base/items.h"

/* Each axis must step over everything that the axes with smaller strides reach. */
static bool overlaps_itself(const tdc_view *view) {
    for (int axis = 0; axis < view->ndim; axis++) {
        int64_t stride = llabs(view->strides[axis]), reach = td_type_size(view->type);
        for (int other = 0; other < view->ndim; other++)
            if (other != axis && llabs(view->strides[other]) <= stride)
                reach += llabs(view->strides[other]) * (view->shape[other] - 1);
        if (view->shape[axis] > 1 && stride < reach)
            return true;
    }
    return false;
}

static bool extents_meet(tdc_extent x, tdc_extent y) {
    uintptr_t x_start = (uintptr_t)x.start, y_start = (uintptr_t)y.start;
    return x_start < y_start + y.bytes && y_start < x_start + x.bytes;
}

static bool is_same_view(const tdc_view *a, const tdc_view *b) {
    size_t bytes = (size_t)a->ndim * sizeof *a->shape;
    return a->data == b->data && a->type == b->type && !memcmp(a->shape, b->shape, bytes) &&
           !memcmp(a->strides, b->strides, bytes);
}

/* Two overlaps are what a decoding loop wants, and are safe. A row reads its settings before it
 * advances, so its step may also be, say, its history_length. And tokens may go into the unused
 * part of a preallocated history. */
static bool may_overlap(const tdc_frame *f, const tdc_view *written, const tdc_view *other) {
    if (written->slot == &f->call.step.rows)
        return !other->written && other->slot->length == 1 && is_same_view(written, other);
    const td_integer *length = &f->call.history_length;
    return written->slot == &f->call.tokens && other->slot == &f->call.history &&
           (length->rows.type != TD_NONE || length->value != TD_ALL);
}

static bool check_apart(tdc_frame *f, const tdc_view *written, const tdc_view *other) {
    bool shared = true;
    if (f->hooks->compare && !f->hooks->compare(written, other, &shared))
        return false;
    return !shared ||
           tdc_refuse(f, TDC_VALUE_ERROR, "%s overlaps %s; pass an array with memory of its own",
                      written->name, other->name);
}

static bool check_written(tdc_frame *f, const tdc_view *view) {
    if (!view->writable)
        return tdc_refuse(f, TDC_VALUE_ERROR,
                          "%s cannot be written in place; pass a writable array in native byte "
                          "order, which is not exported as a copy",
                          view->name);
    if (f->rows && overlaps_itself(view))
        return tdc_refuse(
            f, TDC_VALUE_ERROR,
            "%s overlaps itself; pass an array in which each entry has its own memory", view->name);
    const tdc_extent own = tdc_extent_of(view);
    for (TDC_EACH_VIEW(other, f))
        if (other != view && other->device == view->device &&
            extents_meet(own, tdc_extent_of(other)) && !may_overlap(f, view, other) &&
            !check_apart(f, view, other))
            return false;
    return true;
}

bool tdc_check_writes(tdc_frame *f) {
    for (TDC_EACH_VIEW(view, f))
        if (view->written && !check_written(f, view))
            return false;
    return true;
}
