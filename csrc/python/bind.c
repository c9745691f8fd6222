/* Lining operands up with the input's axes. */
#include "python/request.h"

operand *tdpy_new_operand(request *r, const char *name) {
    operand *op = &r->operands[r->operand_count++];
    tdpy_operand_start(op, name);
    return op;
}

static bool check_device(const request *r, const operand *op) {
    if (op->device == r->device || (op->device == HOST && !op->written))
        return true;
    /* An empty array of the CUDA array interface has no address that could tell its device. */
    if (op->device != HOST && r->device != HOST && !op->data)
        return true;
    return tdpy_fail(PyExc_ValueError, "%s is on %s and %s on %s; move it to that device", op->name,
                     tdpy_say_device(op->device).text, r->input->name,
                     tdpy_say_device(r->device).text);
}

static bool gives_floats(const request *r) {
    return !(r->function->groups & DRAW) || r->given[KEY_logprobs];
}

operand *tdpy_add_operand(request *r, const char *name, PyObject *object, bool written) {
    operand *op = tdpy_new_operand(r, name);
    op->written = written;
    if (!tdpy_operand_read(op, object, r->stream) || (r->input && !check_device(r, op)))
        return NULL;
    return !op->tensor || !gives_floats(r) || tdpy_warn_of_gradient(op) ? op : NULL;
}

operand *tdpy_operand_in(request *r, const td_array *slot) {
    for (EACH_OPERAND(op, r))
        if (op->slot == slot)
            return op;
    return NULL;
}

bool tdpy_refuse_type(const operand *op, const char *wanted) {
    return tdpy_fail(PyExc_TypeError, "%s has type %s; pass %s", op->name,
                     tdpy_types[op->type].name, wanted);
}

static bool refuse_shape(const request *r, const operand *op, const char *wanted) {
    return tdpy_fail(PyExc_ValueError, "%s has shape %s and %s %s; pass %s", op->name,
                     tdpy_say_shape(op->ndim, op->shape).text, r->input->name,
                     tdpy_say_shape(r->input->ndim, r->input->shape).text, wanted);
}

void tdpy_bind(request *r, operand *op, td_array *slot) {
    if (op->ndim == r->lead)
        op->shape[op->ndim++] = 1;
    for (int axis = 0; axis < op->ndim; axis++)
        if (op->shape[axis] == 1)
            op->strides[axis] = 0;
    op->slot = slot;
    slot->type = op->type;
    slot->length = op->shape[r->lead];
}

/* Whether the operand's first `count` axes are the input's from `first` on, or of size 1. */
static bool axes_fit(const request *r, const operand *op, int first, int count) {
    for (int axis = 0; axis < count; axis++)
        if (op->shape[axis] != 1 && op->shape[axis] != r->input->shape[first + axis])
            return false;
    return true;
}

/* Puts axes of size 1 in front, until there are `ndim`. */
static void widen(operand *op, int ndim) {
    int added = ndim - op->ndim;
    for (int axis = ndim; axis-- > 0;) {
        op->shape[axis] = axis < added ? 1 : op->shape[axis - added];
        op->strides[axis] = axis < added ? 0 : op->strides[axis - added];
    }
    op->ndim = ndim;
}

/* A lone row or sequence may have its operands as a batch of one. */
static void drop_batch_of_one(const request *r, operand *op) {
    if (r->outer == 0 && op->ndim == 2 && op->shape[0] == 1) {
        op->ndim = 1;
        op->shape[0] = op->shape[1];
        op->strides[0] = op->strides[1];
    }
}

/* The operand's `count` leading axes are taken for the input's from `taken` on. */
static bool warn_of_other_axes(const request *r, const operand *op, int taken, int count) {
    if (count < 1 || tdpy_size(count, op->shape) < 2)
        return true;
    for (int first = 0; first + count <= r->lead; first++)
        if (first != taken && axes_fit(r, op, first, count))
            return PyErr_WarnFormat(
                       PyExc_UserWarning, 1,
                       "%s has %d axes and %s %d. Its first is taken for axis %d, but would fit "
                       "axis %d too. Give it all %d axes, with size 1 where it is shared.",
                       op->name, op->ndim, r->input->name, r->lead + 1, taken, first,
                       r->lead + 1) == 0;
    return true;
}

void tdpy_bind_outer(request *r, operand *op, td_array *slot) {
    const int position = r->outer; /* the axis that verify has beyond the outer ones */
    if (position >= 0 && position < r->lead) {
        op->shape[position + 1] = op->ndim > position ? op->shape[position] : 1;
        op->strides[position + 1] = op->ndim > position ? op->strides[position] : 0;
        op->shape[position] = 1;
        op->ndim = r->lead + 1;
    }
    tdpy_bind(r, op, slot);
}

bool tdpy_bind_per_row(request *r, operand *op, td_array *slot) {
    if (!r->input)
        return true;
    if (op->ndim == 0)
        widen(op, r->outer);
    bool has_axes = op->ndim == r->outer || (op->ndim == r->outer + 1 && op->shape[r->outer] == 1);
    if (!has_axes || !axes_fit(r, op, 0, r->outer))
        return refuse_shape(
            r, op,
            r->outer < r->lead
                ? "a scalar, or an array with the axes before the positions"
                : "a scalar, or an array with every leading axis, at its size or at 1");
    tdpy_bind_outer(r, op, slot);
    return true;
}

bool tdpy_bind_lists(request *r, operand *op, td_array *slot) {
    if (!r->input)
        return true;
    drop_batch_of_one(r, op);
    if (op->ndim == 1)
        widen(op, r->outer + 1);
    const bool by_position = slot == &r->call.bitmask && op->ndim == r->lead + 1;
    const int axes = by_position ? r->lead : r->outer;
    if (op->ndim != axes + 1 || !axes_fit(r, op, 0, axes))
        return refuse_shape(r, op,
                            r->outer < r->lead
                                ? "one axis for all sequences, or their axes and one more"
                                : "one axis for all rows, or every leading axis and one more");
    (by_position ? tdpy_bind : tdpy_bind_outer)(r, op, slot);
    return true;
}

bool tdpy_bind_broadcast(request *r, operand *op, td_array *slot) {
    if (!r->input)
        return true;
    drop_batch_of_one(r, op);
    const bool by_position = op->ndim == r->lead + 1;
    const int axes = by_position ? r->lead : r->outer, own = op->ndim - 1;
    const bool columns_fit = own < 0 || op->shape[own] == 1 || op->shape[own] == r->columns;
    if (own > axes || !columns_fit || !axes_fit(r, op, axes - own, own))
        return refuse_shape(r, op, "an array that broadcasts to the input");
    if (!warn_of_other_axes(r, op, axes - own, own))
        return false;
    widen(op, axes + 1);
    (by_position ? tdpy_bind : tdpy_bind_outer)(r, op, slot);
    slot->length = r->columns;
    return true;
}

bool tdpy_bind_exact(request *r, operand *op, td_array *slot, int64_t length) {
    if (!r->input)
        return true;
    int64_t shape[MAX_AXES];
    memcpy(shape, r->input->shape, (size_t)r->lead * sizeof *shape);
    shape[r->lead] = length;
    int ndim = r->lead + (length != NO_AXIS);
    if (op->ndim != ndim || memcmp(op->shape, shape, (size_t)ndim * sizeof *shape) != 0)
        return tdpy_fail(PyExc_ValueError, "%s has shape %s; pass an array of shape %s", op->name,
                         tdpy_say_shape(op->ndim, op->shape).text,
                         tdpy_say_shape(ndim, shape).text);
    tdpy_bind(r, op, slot);
    return true;
}

char *tdpy_row_of(const request *r, const operand *op, int64_t row) {
    return op->data ? op->data + tdpy_offset(r->lead, r->input->shape, op->strides, row) : NULL;
}
