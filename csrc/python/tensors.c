#include "python/tensors.h"

#include <dlfcn.h>

static PyTypeObject *tensor_type;

/* Each is NULL if this torch lacks it. */
enum {
    IS_NEG,
    IMPLEMENTATION,
    INCREMENT_VERSION,
    CURRENT_DEVICE,
    EMPTY_ON_HOST,
    EMPTY_ON_CUDA,
    LIBRARY_PATH,
    INT64,
    FLOAT32,
    MEMBER_COUNT
};
static PyObject *members[MEMBER_COUNT];
static const char *const paths[MEMBER_COUNT][5] = {
    [IS_NEG] = {"Tensor", "is_neg"},
    [IMPLEMENTATION] = {"Tensor", "_cdata"},
    [INCREMENT_VERSION] = {"_C", "_increment_version"},
    [CURRENT_DEVICE] = {"_C", "_cuda_getDevice"},
    [EMPTY_ON_HOST] = {"_C", "_dynamo", "guards", "_empty_strided_cpu"},
    [EMPTY_ON_CUDA] = {"_C", "_dynamo", "guards", "_empty_strided_cuda"},
    [LIBRARY_PATH] = {"_C", "__file__"},
    [INT64] = {"int64"},
    [FLOAT32] = {"float32"},
};

/* From torch's C interface. A tensor is one pointer there, and a getter returns 0 on success. */
static descrgetfunc get_implementation;
static int32_t (*get_storage_size)(void *const *tensor, int64_t *bytes);
static int32_t (*get_storage_offset)(void *const *tensor, int64_t *items);

/* Only later versions have these. */
static int32_t (*get_is_neg)(void *const *tensor, bool *is);
static int32_t (*get_is_inference)(void *const *tensor, bool *is);
static void (*bump_version)(void *const *tensor); /* which throws for an inference tensor */

static void find_c_interface(void) {
    PyObject *path =
        members[LIBRARY_PATH] ? PyUnicode_EncodeFSDefault(members[LIBRARY_PATH]) : NULL;
    void *library = path ? dlopen(PyBytes_AsString(path), RTLD_LAZY | RTLD_NOLOAD) : NULL;
    Py_XDECREF(path);
    if (!library || !members[IS_NEG] || !members[IMPLEMENTATION])
        return;
    get_storage_size = dlsym(library, "aoti_torch_get_storage_size");
    get_storage_offset = dlsym(library, "aoti_torch_get_storage_offset");
    get_is_neg = dlsym(library, "torch_is_neg");
    get_is_inference = dlsym(library, "torch_is_inference");
    if (get_is_inference)
        bump_version = dlsym(library, "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE");
    if (get_storage_size && get_storage_offset)
        get_implementation = PyType_GetSlot(Py_TYPE(members[IMPLEMENTATION]), Py_tp_descr_get);
}

void tdpy_find_torch(void) {
    PyObject *type = tensor_type ? NULL : tdpy_imported("torch", (const char *[]){"Tensor", NULL});
    if (!type || !PyType_Check(type)) {
        Py_XDECREF(type);
        return;
    }
    for (int i = 0; i < MEMBER_COUNT; i++)
        members[i] = tdpy_imported("torch", paths[i]);
    find_c_interface();
    PyErr_Clear();
    tensor_type = (PyTypeObject *)type;
}

bool tdpy_is_tensor(PyObject *object) {
    return tensor_type && PyObject_TypeCheck(object, tensor_type);
}

bool tdpy_is_exact_tensor(PyObject *object) {
    return Py_IS_TYPE(object, tensor_type);
}

static void *implementation_of(PyObject *object) {
    PyObject *address =
        get_implementation ? get_implementation(members[IMPLEMENTATION], object, NULL) : NULL;
    void *tensor = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    return tensor;
}

static bool may_be_negated(const operand *op) {
    bool negated;
    if (get_is_neg)
        return get_is_neg(&op->implementation, &negated) || negated;
    PyObject *answer = PyObject_CallFunctionObjArgs(members[IS_NEG], op->object, NULL);
    negated = answer != Py_False;
    Py_XDECREF(answer);
    return negated;
}

bool tdpy_tensor_is_plain(operand *op) {
    int64_t size, offset;
    op->implementation = implementation_of(op->object);
    if (!op->implementation || may_be_negated(op) ||
        get_storage_offset(&op->implementation, &offset))
        return false;
    offset *= td_type_size(op->view->type);
    if ((uintptr_t)op->view->data == (uintptr_t)offset) /* a view into no memory */
        return false;
    return !get_storage_size(&op->implementation, &size) && size >= offset &&
           (size_t)(size - offset) >= tdc_extent_of(op->view).bytes;
}

bool tdpy_warn_of_gradient(const operand *op) {
    static PyObject *name;
    if (!name && !(name = PyUnicode_InternFromString("requires_grad")))
        return false;
    PyObject *needs = PyObject_GetAttr(op->object, name);
    PyObject *done = needs == Py_True ? tdpy_call_helper(HELPER_LIBRARIES, "warn_of_gradient",
                                                         "(s)", op->view->name)
                                      : Py_XNewRef(needs);
    Py_XDECREF(needs);
    Py_XDECREF(done);
    return done != NULL;
}

bool tdpy_note_write(const operand *op) {
    bool has_no_version;
    if (bump_version && op->implementation &&
        !get_is_inference(&op->implementation, &has_no_version)) {
        if (!has_no_version)
            bump_version(&op->implementation);
        return true;
    }
    /* The versions that have an exchange table take a tuple here. */
    PyObject *tensors =
        op->exchange && members[INCREMENT_VERSION] ? PyTuple_Pack(1, op->object) : NULL;
    PyObject *none =
        tensors ? PyObject_CallFunctionObjArgs(members[INCREMENT_VERSION], tensors, NULL)
                : tdpy_call_helper(HELPER_AUTOGRAD, "increment_version", "(O)", op->object);
    Py_XDECREF(tensors);
    Py_XDECREF(none);
    return none != NULL;
}

bool tdpy_torch_allocates_on(int device) {
    if (device == TDC_HOST)
        return members[EMPTY_ON_HOST] != NULL;
    if (!members[EMPTY_ON_CUDA] || !members[CURRENT_DEVICE])
        return false;
    PyObject *current = PyObject_CallNoArgs(members[CURRENT_DEVICE]);
    const bool same = current && PyLong_AsLong(current) == device;
    Py_XDECREF(current);
    PyErr_Clear();
    return same;
}

/* As the code that torch.compile writes does it, past the dispatcher. */
PyObject *tdpy_empty_tensor(const tdc_view *view) {
    int64_t steps[TDC_MAX_AXES], step = 1;
    for (int axis = view->ndim; axis-- > 0; step *= TD_MAX(view->shape[axis], 1))
        steps[axis] = step;
    PyObject *shape = tdpy_tuple(view->ndim, view->shape);
    PyObject *strides = shape ? tdpy_tuple(view->ndim, steps) : NULL;
    PyObject *type = members[view->type == TD_INT64 ? INT64 : FLOAT32];
    PyObject *empty = members[view->device == TDC_HOST ? EMPTY_ON_HOST : EMPTY_ON_CUDA];
    PyObject *tensor =
        strides ? PyObject_CallFunctionObjArgs(empty, shape, strides, type, NULL) : NULL;
    Py_XDECREF(shape);
    Py_XDECREF(strides);
    if (!tensor && view->device == TDC_HOST && PyErr_ExceptionMatches(PyExc_RuntimeError))
        tdpy_fail(PyExc_MemoryError, "torch could not allocate the result, of shape %s",
                  tdc_say_shape(view->ndim, view->shape).text);
    return tensor;
}
