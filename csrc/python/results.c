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

/* The exchange table allocates for the library's current stream, so its memory may still be in use
 * there. On any other stream that would be a race. */
static bool exchange_serves(const request *r) {
    return r->input->exchange && (r->device == HOST || r->stream == r->input->stream);
}

static bool make(request *r, const char *name, td_array *slot, td_type type, int64_t length) {
    operand *op = tdpy_new_operand(r, name);
    op->written = true;
    op->device = r->device;
    op->type = type;
    op->ndim = r->lead + (length != NO_AXIS);
    for (int axis = 0; axis < op->ndim; axis++)
        op->shape[axis] = axis < r->lead ? r->input->shape[axis] : length;
    if (!(!r->input->foreign   ? make_with_numpy(r, op)
          : exchange_serves(r) ? make_by_exchange(r, op)
                               : make_in_python(r, op)))
        return false;
    tdpy_bind(r, op, slot);
    return true;
}

bool tdpy_make_results(request *r) {
    td_call *call = &r->call;
    r->results = r->operands + r->operand_count;
    r->scalar_count = 0;
    if (!r->out &&
        !make(r, "tokens", main_slot(r), draws(r) ? TD_INT64 : TD_FLOAT32, main_length(r)))
        return false;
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
    if (op == r->out || !r->input->foreign || exchange_serves(r))
        return Py_NewRef(op->object);
    return tdpy_call_helper(HELPER_LIBRARIES, "deliver", "(OOLN)", r->input->object, op->object,
                            tdpy_handle_of_stream(r->stream), arrays_in_use(r));
}

static bool add_field(PyObject *fields, const char *name, PyObject *value) {
    bool ok = value && PyDict_SetItemString(fields, name, value) == 0;
    Py_XDECREF(value);
    return ok;
}

static PyObject *deliver_draw(request *r) {
    PyObject *fields = PyDict_New(), *draw = NULL;
    bool ok = fields && (!r->out || add_field(fields, "tokens", deliver_one(r, r->out)));
    for (operand *op = r->results; ok && op < r->operands + r->operand_count; op++)
        ok = add_field(fields, op->name, deliver_one(r, op));
    PyObject *type = ok ? tdpy_helper(HELPER_RESULTS, "Draw") : NULL;
    PyObject *no_arguments = type ? PyTuple_New(0) : NULL;
    if (no_arguments)
        draw = PyObject_Call(type, no_arguments, fields);
    Py_XDECREF(no_arguments);
    Py_XDECREF(type);
    Py_XDECREF(fields);
    return draw;
}

PyObject *tdpy_deliver(request *r) {
    if (r->logprobs != NO_AXIS)
        return deliver_draw(r);
    return deliver_one(r, r->out ? r->out : r->results);
}
