/* The types and the geometry of operands. */
#include "python/operand.h"

const type_facts tdpy_types[TD_INDEX] = {
    [TD_NONE] = {"none", NPY_NOTYPE, UINT8_MAX},
    [TD_BOOL] = {"bool", NPY_BOOL, DL_BOOL},
    [TD_INT8] = {"int8", NPY_INT8, DL_INT},
    [TD_UINT8] = {"uint8", NPY_UINT8, DL_UINT},
    [TD_INT16] = {"int16", NPY_INT16, DL_INT},
    [TD_UINT16] = {"uint16", NPY_UINT16, DL_UINT},
    [TD_INT32] = {"int32", NPY_INT32, DL_INT},
    [TD_UINT32] = {"uint32", NPY_UINT32, DL_UINT},
    [TD_INT64] = {"int64", NPY_INT64, DL_INT},
    [TD_UINT64] = {"uint64", NPY_UINT64, DL_UINT},
    [TD_FLOAT16] = {"float16", NPY_FLOAT16, DL_FLOAT},
    [TD_BFLOAT16] = {"bfloat16", NPY_UINT16, DL_BFLOAT}, /* NumPy can only move its bits */
    [TD_FLOAT32] = {"float32", NPY_FLOAT32, DL_FLOAT},
    [TD_FLOAT64] = {"float64", NPY_FLOAT64, DL_FLOAT},
};

td_type tdpy_type_of_code(int code, int64_t bits) {
    td_type type = TD_FLOAT64;
    while (type != TD_NONE && (tdpy_types[type].dlpack != code || 8 * td_type_size(type) != bits))
        type--;
    return type;
}

/* ml_dtypes registers it under a number that differs from process to process. */
static bool is_bfloat16(PyArray_Descr *dtype) {
    static int known = NPY_NOTYPE;
    if (dtype->type_num != known && PyDataType_ISUSERDEF(dtype)) {
        PyObject *name = PyType_GetName(dtype->typeobj);
        if (!name)
            PyErr_Clear();
        else if (PyUnicode_CompareWithASCIIString(name, "bfloat16") == 0)
            known = dtype->type_num;
        Py_XDECREF(name);
    }
    return dtype->type_num == known;
}

td_type tdpy_type_of_numpy(PyArray_Descr *dtype) {
    int64_t bits = 8 * (int64_t)PyDataType_ELSIZE(dtype);
    if (!PyDataType_ISNOTSWAPPED(dtype))
        return TD_NONE;
    if (PyDataType_ISFLOAT(dtype))
        return tdpy_type_of_code(DL_FLOAT, bits);
    if (PyDataType_ISINTEGER(dtype))
        return tdpy_type_of_code(PyDataType_ISSIGNED(dtype) ? DL_INT : DL_UINT, bits);
    if (PyDataType_ISBOOL(dtype))
        return TD_BOOL;
    return is_bfloat16(dtype) ? TD_BFLOAT16 : TD_NONE;
}

bool tdpy_read_axes(PyObject *tuple, int ndim, int64_t *values) {
    for (int axis = 0; axis < ndim; axis++) {
        PyObject *item = PyTuple_GetItem(tuple, axis);
        if (!item || ((values[axis] = PyLong_AsLongLong(item)) == -1 && PyErr_Occurred()))
            return false;
    }
    return true;
}

void tdpy_operand_start(operand *op, const char *name) {
    memset(op, 0, offsetof(operand, shape));
    op->name = name;
    op->device = HOST;
    op->stream = NO_STREAM;
}

void tdpy_operand_release(operand *op) {
    if (op->managed && op->managed->deleter)
        op->managed->deleter(op->managed);
    Py_XDECREF(op->keeper);
    Py_XDECREF(op->object);
}

int64_t tdpy_size(int ndim, const int64_t *shape) {
    int64_t size = 1;
    for (int axis = 0; axis < ndim; axis++)
        if (__builtin_mul_overflow(size, shape[axis], &size))
            size = INT64_MAX;
    return size;
}

int64_t tdpy_offset(int ndim, const int64_t *shape, const int64_t *strides, int64_t number) {
    int64_t offset = 0;
    for (int axis = ndim - 1; axis > 0 && number; number /= shape[axis--])
        offset += number % shape[axis] * strides[axis];
    return number ? offset + number * strides[0] : offset;
}

void tdpy_set_c_order(operand *op) {
    uint64_t stride = (uint64_t)td_type_size(op->type);
    for (int axis = op->ndim; axis-- > 0; stride *= (uint64_t)op->shape[axis])
        op->strides[axis] = (int64_t)stride;
}

extent tdpy_extent(const operand *op) {
    if (!op->data || !tdpy_size(op->ndim, op->shape))
        return (extent){NULL, 0};
    extent all = {op->data, (size_t)td_type_size(op->type)};
    for (int axis = 0; axis < op->ndim; axis++) {
        int64_t reach = (op->shape[axis] - 1) * op->strides[axis];
        all.start += TD_MIN(reach, 0);
        all.bytes += (size_t)llabs(reach);
    }
    return all;
}

bool tdpy_has_gaps(const operand *op) {
    double own_bytes = td_type_size(op->type);
    for (int axis = 0; axis < op->ndim; axis++)
        if (op->strides[axis])
            own_bytes *= (double)op->shape[axis];
    return (double)tdpy_extent(op).bytes > own_bytes;
}

PyObject *tdpy_numpy_view(const operand *op) {
    PyObject *view = PyArray_New(&PyArray_Type, op->ndim, (const npy_intp *)op->shape,
                                 tdpy_types[op->type].numpy, (const npy_intp *)op->strides,
                                 op->data, 0, 0, NULL);
    PyObject *owner = op->keeper ? op->keeper : op->object;
    if (view && PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(owner)) < 0)
        Py_CLEAR(view);
    return view;
}

dl_tensor tdpy_dlpack_of(operand *op) {
    return (dl_tensor){
        .data = op->data,
        .device_type = op->device == HOST ? DL_CPU : DL_CUDA,
        .device_id = op->device == HOST ? 0 : op->device,
        .ndim = op->ndim,
        .code = tdpy_types[op->type].dlpack,
        .bits = (uint8_t)(8 * td_type_size(op->type)),
        .lanes = 1,
        .shape = op->shape,
    };
}
