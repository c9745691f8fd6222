/* An array that a call writes must be writable, and must share its memory with nothing else. */
#include "python/request.h"

/* NumPy's exact test can take exponential time. Past this many tries it answers "perhaps". */
#define OVERLAP_TRIES 100000

/* Each axis must step over everything that the axes with smaller strides reach. */
static bool overlaps_itself(const operand *op) {
    for (int axis = 0; axis < op->ndim; axis++) {
        int64_t stride = llabs(op->strides[axis]), reach = td_type_size(op->type);
        for (int other = 0; other < op->ndim; other++)
            if (other != axis && llabs(op->strides[other]) <= stride)
                reach += llabs(op->strides[other]) * (op->shape[other] - 1);
        if (op->shape[axis] > 1 && stride < reach)
            return true;
    }
    return false;
}

static bool extents_meet(const operand *a, const operand *b) {
    extent x = tdpy_extent(a), y = tdpy_extent(b);
    uintptr_t x_start = (uintptr_t)x.start, y_start = (uintptr_t)y.start;
    return a->device == b->device && x_start < y_start + y.bytes && y_start < x_start + x.bytes;
}

static bool is_same_view(const operand *a, const operand *b) {
    size_t bytes = (size_t)a->ndim * sizeof *a->shape;
    return a->data == b->data && a->type == b->type && !memcmp(a->shape, b->shape, bytes) &&
           !memcmp(a->strides, b->strides, bytes);
}

/* Two overlaps are what a decoding loop wants, and are safe. A row reads its settings before it
 * advances, so its step may also be, say, its history_length. And tokens may go into the unused
 * part of a preallocated history. */
static bool may_overlap(const request *r, const operand *written, const operand *other) {
    if (written->slot == &r->call.step.rows)
        return !other->written && other->slot->length == 1 && is_same_view(written, other);
    return written->slot == &r->call.tokens && other->slot == &r->call.history &&
           r->given[KEY_history_length];
}

/* NumPy compares addresses alone, so views of device memory do no harm. */
static bool check_apart(const operand *written, const operand *other) {
    PyObject *a = tdpy_numpy_view(written), *b = a ? tdpy_numpy_view(other) : NULL;
    PyObject *shared =
        b ? tdpy_call_helper(HELPER_NUMPY, "may_share_memory", "(OOi)", a, b, OVERLAP_TRIES) : NULL;
    bool apart = shared == Py_False;
    if (shared && !apart)
        tdpy_fail(PyExc_ValueError, "%s overlaps %s; pass an array with memory of its own",
                  written->name, other->name);
    Py_XDECREF(shared);
    Py_XDECREF(b);
    Py_XDECREF(a);
    return apart;
}

static bool check_written(request *r, const operand *op) {
    if (!op->writable)
        return tdpy_fail(PyExc_ValueError,
                         "%s cannot be written in place; pass a writable array in native byte "
                         "order, which is not exported as a copy",
                         op->name);
    if (r->rows && overlaps_itself(op))
        return tdpy_fail(PyExc_ValueError,
                         "%s overlaps itself; pass an array in which each entry has its own memory",
                         op->name);
    for (EACH_OPERAND(other, r))
        if (other != op && extents_meet(op, other) && !may_overlap(r, op, other) &&
            !check_apart(op, other))
            return false;
    return !op->tensor || tdpy_note_write(op);
}

bool tdpy_check_writes(request *r) {
    for (EACH_OPERAND(op, r))
        if (op->written && !check_written(r, op))
            return false;
    return true;
}
