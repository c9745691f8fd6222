/* The arrays that a call returns: made in the input's library, or given as `out`. */
#include "python/request.h"

static bool draws(const request *r) {
    return r->function->groups & DRAW;
}

static td_array *main_slot(request *r) {
    return draws(r) ? &r->call.tokens : &r->call.filtered;
}

static int64_t main_length(const request *r) {
    return draws(r) ? r->draws : r->columns;
}

bool tdpy_read_out(request *r) {
    PyObject *object = r->given[KEY_out];
    if (!object)
        return true;
    if (PyArray_IsAnyScalar(object) || PyList_Check(object) || PyTuple_Check(object))
        return tdpy_fail(PyExc_TypeError, "out is %.80R; pass an array", object);
    operand *out = r->out = tdpy_add_operand(r, "out", object, true);
    if (!out)
        return false;
    if (draws(r) ? out->type != TD_INT32 && out->type != TD_INT64 : out->type != TD_FLOAT32)
        return tdpy_refuse_type(out, draws(r) ? "an int32 or int64 array" : "a float32 array");
    return tdpy_bind_exact(r, out, main_slot(r), main_length(r));
}

/* Making results. Each of these is given an operand that has its type and shape. */

static bool make_with_numpy(request *r, operand *op) {
    if (op->ndim == 0) {
        op->data = (char *)&r->scalars[r->scalar_count++];
        return true;
    }
    op->object = PyArray_SimpleNew(op->ndim, (npy_intp *)op->shape, tdpy_types[op->type].numpy);
    if (!op->object)
        return false;
    op->data = PyArray_DATA((PyArrayObject *)op->object);
    tdpy_set_c_order(op);
    return true;
}

static void set_allocation_error(void *context, const char *kind, const char *message) {
    tdpy_fail(context, "the input's library could not allocate the result: %s: %s", kind, message);
}

static bool make_by_exchange(const request *r, operand *op) {
    const dl_exchange *exchange = r->input->exchange;
    dl_tensor prototype = tdpy_dlpack_of(op);
    PyObject *error = r->device == HOST ? PyExc_MemoryError : PyExc_RuntimeError;
    dl_versioned *managed;
    if (exchange->allocate(&prototype, &managed, error, set_allocation_error))
        return false;
    op->managed = managed;
    if (!tdpy_operand_from_dlpack(op, &managed->tensor))
        return false;
    op->managed = NULL; /* the new object takes it over */
    void *object;
    if (exchange->to_object(managed, &object))
        return false;
    op->object = object;
    return true;
}

static bool make_in_python(const request *r, operand *op) {
    PyObject *array = tdpy_call_helper(HELPER_LIBRARIES, "allocate", "(ONsiLO)", r->input->object,
                                       tdpy_tuple(op->ndim, op->shape), tdpy_types[op->type].name,
                                       r->device, tdpy_handle_of_stream(r->stream),
                                       r->stream == r->input->stream ? Py_False : Py_True);
    bool ok = array && tdpy_operand_read(op, array, r->stream);
    Py_XDECREF(array);
    return ok;
}

/* These allocate for the library's current stream, so their memory may still be in use there. On
 * any other stream that would be a race. */
static maker choose_maker(const request *r) {
    const operand *input = r->input;
    if (!input->foreign)
        return BY_NUMPY;
    if (r->device != HOST && r->stream != input->stream)
        return BY_HELPER;
    if (input->cupy)
        return BY_CUPY;
    if (!input->exchange)
        return BY_HELPER;
    return input->tensor && tdpy_torch_allocates_on(r->device) ? BY_TORCH : BY_EXCHANGE;
}

static bool allocate(request *r, operand *op) {
    switch (r->maker) {
    case BY_NUMPY: return make_with_numpy(r, op);
    case BY_TORCH: return tdpy_operand_adopt_tensor(op, tdpy_empty_tensor(op), r->input->exchange);
    case BY_CUPY: return tdpy_make_with_cupy(op);
    case BY_EXCHANGE: return make_by_exchange(r, op);
    default: return make_in_python(r, op);
    }
}

static bool make(request *r, const char *name, td_array *slot, td_type type, int64_t length) {
    operand *op = tdpy_new_operand(r, name);
    op->written = true;
    op->device = r->device;
    op->type = type;
    const bool for_sequences = slot == &r->extras.emitted;
    op->ndim = for_sequences ? r->outer : r->lead + (length != NO_AXIS);
    for (int axis = 0; axis < op->ndim; axis++)
        op->shape[axis] = axis < r->lead ? r->input->shape[axis] : length;
    if (!allocate(r, op))
        return false;
    (for_sequences ? tdpy_bind_outer : tdpy_bind)(r, op, slot);
    return true;
}

bool tdpy_make_results(request *r) {
    td_call *call = &r->call;
    r->results = r->operands + r->operand_count;
    r->scalar_count = 0;
    if (!r->out || r->logprobs != NO_AXIS)
        r->maker = choose_maker(r);
    if (!r->out &&
        !make(r, "tokens", main_slot(r), draws(r) ? TD_INT64 : TD_FLOAT32, main_length(r)))
        return false;
    if (r->extras.verify)
        return make(r, "count", &r->extras.emitted, TD_INT64, NO_AXIS);
    return r->logprobs == NO_AXIS ||
           (make(r, "logprob", &call->logprob, TD_FLOAT32, r->draws) &&
            make(r, "top_ids", &call->top_ids, TD_INT64, r->logprobs) &&
            make(r, "top_logprobs", &call->top_logprobs, TD_FLOAT32, r->logprobs) &&
            make(r, "support", &call->support, TD_INT64, NO_AXIS) &&
            make(r, "entropy", &call->entropy, TD_FLOAT32, NO_AXIS));
}

/* Handing results over */

static PyObject *numpy_scalar(const operand *op) {
    PyArray_Descr *dtype = PyArray_DescrFromType(tdpy_types[op->type].numpy);
    PyObject *scalar = dtype ? PyArray_Scalar(op->data, dtype, NULL) : NULL;
    Py_XDECREF((PyObject *)dtype);
    return scalar;
}

static PyObject *arrays_in_use(request *r) {
    PyObject *list = PyList_New(0);
    for (EACH_OPERAND(op, r))
        if (list && op->object && PyList_Append(list, op->object) < 0)
            Py_CLEAR(list);
    return list;
}

static PyObject *deliver_one(request *r, const operand *op) {
    if (!op->object)
        return numpy_scalar(op);
    if (op == r->out || r->maker != BY_HELPER)
        return Py_NewRef(op->object);
    return tdpy_call_helper(HELPER_LIBRARIES, "deliver", "(OOLN)", r->input->object, op->object,
                            tdpy_handle_of_stream(r->stream), arrays_in_use(r));
}

/* The fields of a Draw, in the order in which tdpy_make_results makes them. */
static const char *const field_names[] = {"tokens",       "logprob", "top_ids",
                                          "top_logprobs", "support", "entropy"};
static PyObject *interned_fields[COUNT_OF(field_names)];
static PyTypeObject *draw_type;

static bool load_draw_type(void) {
    for (int i = 0; i < COUNT_OF(field_names); i++)
        if (!(interned_fields[i] = PyUnicode_InternFromString(field_names[i])))
            return false;
    draw_type = (PyTypeObject *)tdpy_helper(HELPER_RESULTS, "Draw");
    return draw_type != NULL;
}

/* Fills the slots as the frozen dataclass's __init__ would, without the cost of running it. */
static PyObject *deliver_draw(request *r) {
    if (!draw_type && !load_draw_type())
        return NULL;
    PyObject *draw = PyType_GenericAlloc(draw_type, 0);
    const operand *next = r->results;
    for (int i = 0; draw && i < COUNT_OF(field_names); i++) {
        PyObject *value = deliver_one(r, i == 0 && r->out ? r->out : next++);
        if (!value || PyObject_GenericSetAttr(draw, interned_fields[i], value) < 0)
            Py_CLEAR(draw);
        Py_XDECREF(value);
    }
    return draw;
}

static PyObject *deliver_verified(request *r) {
    PyObject *tokens = deliver_one(r, r->results);
    PyObject *count = tokens ? deliver_one(r, r->results + 1) : NULL;
    PyObject *both =
        count ? tdpy_call_helper(HELPER_RESULTS, "Verified", "(OO)", tokens, count) : NULL;
    Py_XDECREF(tokens);
    Py_XDECREF(count);
    return both;
}

PyObject *tdpy_deliver(request *r) {
    if (r->extras.verify)
        return deliver_verified(r);
    if (r->logprobs != NO_AXIS)
        return deliver_draw(r);
    return deliver_one(r, r->out ? r->out : r->results);
}
