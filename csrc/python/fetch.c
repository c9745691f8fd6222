#include "python/fetch.h"

#include "python/intake.h"
#include "python/streams.h"

/* The operand's stream becomes the one that a call on it would run on. */
static bool read_array(operand *op, const char *name, PyObject *array) {
    tdc_start_view(op->view, name);
    if (!tdpy_operand_read(op, array, DEFAULT_STREAM) || !tdpy_operand_find_stream(op))
        return false;
    if (op->stream == NO_STREAM)
        op->stream = DEFAULT_STREAM;
    return true;
}

/* A library's deleter may run Python code, which must not find an error set. */
static void release(operand *op) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    tdpy_operand_release(op);
    PyErr_Restore(type, error, traceback);
}

PyObject *tdpy_inspect(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name;
    PyObject *array, *facts = NULL;
    tdc_view view;
    operand op = {.view = &view, .stream = NO_STREAM};
    if (PyArg_ParseTuple(args, "sO", &name, &array) && read_array(&op, name, array))
        facts = Py_BuildValue("(iLKsN)", view.device, tdpy_handle_of_stream(op.stream),
                              (unsigned long long)(uintptr_t)view.data, tdc_say_type(view.type),
                              tdpy_tuple(view.ndim, view.shape));
    release(&op);
    return facts;
}

static bool download(const tdc_view *view, char *to, tdc_extent all, void *stream) {
    bool capturing;
    if (!tdpy_cuda_ok(td_runtime_is_capturing(stream, &capturing)))
        return false;
    if (capturing)
        return tdpy_fail(PyExc_ValueError,
                         "%s must be read on the host, which graph capture forbids; make this "
                         "call outside the capture",
                         view->name);
    return tdpy_copy_and_wait(to, all.start, all.bytes, stream);
}

/* An array with the view's strides, over a copy of all that they span. */
static PyObject *copy_to_host(tdc_view *view, void *stream) {
    const tdc_extent all = tdc_extent_of(view);
    npy_intp room = (npy_intp)TD_MAX(all.bytes, 1);
    PyObject *bytes = PyArray_SimpleNew(1, &room, NPY_UINT8);
    if (!bytes)
        return NULL;
    char *copy = PyArray_DATA((PyArrayObject *)bytes);
    td_visit visit;
    const bool ok = !all.bytes || (tdpy_cuda_ok(td_runtime_enter(view->device, &visit)) &&
                                   tdpy_leave_device(&visit, download(view, copy, all, stream)));
    view->data = all.bytes ? copy + (view->data - all.start) : copy;
    PyObject *values = ok ? tdpy_numpy_view(view, bytes) : NULL;
    Py_DECREF(bytes);
    return values;
}

static PyObject *values_of(operand *op, void *stream) {
    if (op->view->device != TDC_HOST)
        return copy_to_host(op->view, stream == NO_STREAM ? op->stream : stream);
    PyObject *borrowed = tdpy_numpy_view(op->view, NULL);
    PyObject *values = borrowed ? PyArray_NewCopy((PyArrayObject *)borrowed, NPY_CORDER) : NULL;
    Py_XDECREF(borrowed);
    return values;
}

PyObject *tdpy_fetch(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name;
    PyObject *array, *values = NULL;
    long long stream;
    tdc_view view;
    operand op = {.view = &view, .stream = NO_STREAM};
    if (PyArg_ParseTuple(args, "sOL", &name, &array, &stream) && read_array(&op, name, array))
        values = values_of(&op, tdpy_stream_from_handle(stream));
    release(&op);
    return values ? Py_BuildValue("(Ns)", values, tdc_say_type(view.type)) : NULL;
}
