/* What a torch tensor has that DLPack does not tell: a storage, a sign, a version and a gradient.
 */
#include "python/operand.h"

static PyTypeObject *tensor_type;

enum { IS_NEG, UNTYPED_STORAGE, NBYTES, STORAGE_OFFSET, REQUIRES_GRAD, NAME_COUNT };
static PyObject *names[NAME_COUNT];

bool tdpy_find_torch(void) {
    static const char *const texts[NAME_COUNT] = {"is_neg", "untyped_storage", "nbytes",
                                                  "storage_offset", "requires_grad"};
    PyObject *torch = tensor_type ? NULL : PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (!torch)
        return true;
    for (int i = 0; i < NAME_COUNT; i++)
        if (!names[i] && !(names[i] = PyUnicode_InternFromString(texts[i])))
            return false;
    PyObject *type = tdpy_attribute(torch, "Tensor");
    PyErr_Clear(); /* it may still be loading, or be blocked with None */
    if (type && PyType_Check(type))
        tensor_type = (PyTypeObject *)type;
    else
        Py_XDECREF(type);
    return true;
}

bool tdpy_is_tensor(PyObject *object) {
    return tensor_type && PyObject_TypeCheck(object, tensor_type);
}

bool tdpy_is_exact_tensor(PyObject *object) {
    return Py_IS_TYPE(object, tensor_type);
}

/* What a method answers, as a number; -1 after an error. */
static int64_t ask(PyObject *object, int method) {
    PyObject *answer = object ? PyObject_CallMethodObjArgs(object, names[method], NULL) : NULL;
    int64_t number = answer ? PyLong_AsLongLong(answer) : -1;
    Py_XDECREF(answer);
    return number;
}

bool tdpy_tensor_is_plain(const operand *op) {
    if (ask(op->object, IS_NEG) != 0)
        return false;
    const int64_t offset = ask(op->object, STORAGE_OFFSET) * td_type_size(op->type);
    if (offset < 0 || (uintptr_t)op->data == (uintptr_t)offset) /* a view into no memory */
        return false;
    PyObject *storage = PyObject_CallMethodObjArgs(op->object, names[UNTYPED_STORAGE], NULL);
    const int64_t size = ask(storage, NBYTES);
    Py_XDECREF(storage);
    return size >= offset && (size_t)(size - offset) >= tdpy_extent(op).bytes;
}

bool tdpy_warn_of_gradient(const operand *op) {
    PyObject *needs = PyObject_GetAttr(op->object, names[REQUIRES_GRAD]);
    PyObject *done = needs == Py_True
                         ? tdpy_call_helper(HELPER_LIBRARIES, "warn_of_gradient", "(s)", op->name)
                         : Py_XNewRef(needs);
    Py_XDECREF(needs);
    Py_XDECREF(done);
    return done != NULL;
}

bool tdpy_note_write(const operand *op) {
    static PyObject *increment;
    if (!increment) {
        PyObject *graph = PyImport_ImportModule("torch.autograd.graph");
        increment = graph ? tdpy_attribute(graph, "increment_version") : NULL;
        Py_XDECREF(graph);
    }
    PyObject *none = increment ? PyObject_CallFunctionObjArgs(increment, op->object, NULL) : NULL;
    Py_XDECREF(none);
    return none != NULL;
}
