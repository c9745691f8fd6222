/* Errors, the wording of values in them, and calls into the Python helpers. */
#include "python/binding.h"

#include <stdarg.h>

bool tdpy_fail(PyObject *type, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PyErr_FormatV(type, format, arguments);
    va_end(arguments);
    return false;
}

bool tdpy_cuda_ok(td_runtime_error error) {
    return !error || tdpy_fail(PyExc_RuntimeError, "CUDA failed: %s", error);
}

bool tdpy_leave_device(const td_visit *visit, bool ok) {
    td_runtime_error error = td_runtime_leave(visit);
    return ok && tdpy_cuda_ok(error);
}

bool tdpy_status_ok(td_status status) {
    if (status == TD_CUDA_FAILED)
        return tdpy_cuda_ok(td_runtime_last_error());
    return status == TD_OK || tdpy_fail(PyExc_RuntimeError, "the back end refused the call: %s",
                                        td_status_text(status));
}

/* What does not fit is cut off. */
__attribute__((format(printf, 2, 3))) static void append(phrase *p, const char *format, ...) {
    size_t used = strlen(p->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(p->text + used, sizeof p->text - used, format, arguments);
    va_end(arguments);
}

static void append_list(phrase *p, int length, const int64_t *values) {
    for (int i = 0; i < length; i++)
        append(p, "%s%lld", i ? ", " : "", (long long)values[i]);
}

phrase tdpy_say_shape(int ndim, const int64_t *shape) {
    phrase p = {"("};
    append_list(&p, ndim, shape);
    append(&p, "%s", ndim == 1 ? ",)" : ")");
    return p;
}

phrase tdpy_say_index(int ndim, const int64_t *shape, int64_t number) {
    int64_t index[NPY_MAXDIMS];
    for (int axis = ndim; axis-- > 0; number /= shape[axis])
        index[axis] = number % shape[axis];
    phrase p = {""};
    append_list(&p, ndim, index);
    return p;
}

phrase tdpy_say_number(double value) {
    phrase p = {""};
    if (isnan(value))
        append(&p, "nan");
    else if (value == trunc(value) && fabs(value) <= 0x1p64)
        append(&p, "%.0f", value);
    else
        append(&p, "%.7g", value);
    return p;
}

phrase tdpy_say_device(int device) {
    phrase p = {""};
    if (device == HOST)
        append(&p, "the host");
    else
        append(&p, "CUDA device %d", device);
    return p;
}

PyObject *tdpy_tuple(int length, const int64_t *values) {
    PyObject *tuple = PyTuple_New(length);
    for (int i = 0; tuple && i < length; i++) {
        PyObject *item = PyLong_FromLongLong(values[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

void tdpy_append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item) < 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

PyObject *tdpy_attribute(PyObject *object, const char *name) {
    PyObject *interned = PyUnicode_InternFromString(name);
    PyObject *value = interned ? PyObject_GetAttr(object, interned) : NULL;
    Py_XDECREF(interned);
    return value;
}

PyObject *tdpy_imported(const char *module, const char *const *path) {
    PyObject *found = Py_XNewRef(PyDict_GetItemString(PyImport_GetModuleDict(), module));
    for (; found && *path; path++) {
        PyObject *owner = found;
        found = tdpy_attribute(owner, *path);
        Py_DECREF(owner);
    }
    PyErr_Clear();
    return found;
}

PyObject *tdpy_helper(helper module, const char *name) {
    static const char *const names[] = {
        [HELPER_CONVERT] = "tokendraw._convert",
        [HELPER_GATE] = "tokendraw._gate",
        [HELPER_LIBRARIES] = "tokendraw._libraries",
        [HELPER_RESULTS] = "tokendraw._results",
        [HELPER_SCRATCH] = "tokendraw._scratch",
        [HELPER_TORCH_SEED] = "tokendraw._torch_seed",
        [HELPER_NUMPY] = "numpy",
        [HELPER_AUTOGRAD] = "torch.autograd.graph",
    };
    static PyObject *modules[COUNT_OF(names)];
    if (!modules[module]) {
        PyObject *imported = PyImport_ImportModule(names[module]);
        if (!imported)
            return NULL;
        modules[module] = imported;
    }
    return tdpy_attribute(modules[module], name);
}

PyObject *tdpy_call_helper(helper module, const char *name, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *function = arguments ? tdpy_helper(module, name) : NULL;
    PyObject *result = function ? PyObject_CallObject(function, arguments) : NULL;
    Py_XDECREF(function);
    Py_XDECREF(arguments);
    return result;
}

bool tdpy_warn(const char *category, const char *message) {
    PyObject *type = tdpy_helper(HELPER_RESULTS, category);
    bool ok = type && PyErr_WarnEx(type, message, 1) == 0;
    Py_XDECREF(type);
    return ok;
}
