/* An operand is an array of any library, on any device, described in one way. */
#ifndef TD_PYTHON_OPERAND_H
#define TD_PYTHON_OPERAND_H

#include "python/binding.h"
#include "python/dlpack.h"

#define MAX_AXES NPY_MAXDIMS

typedef struct operand {
    const char *name; /* of the argument, for messages */
    td_array *slot;   /* its place in the call, or NULL while it has none */
    bool written;     /* the call writes it */

    char *data;
    td_type type;
    int ndim;
    int device;
    void *stream; /* where its library queues work on it, if the array says so */
    bool writable;

    bool tensor;                 /* `object` is torch's */
    bool cupy;                   /* it is exactly CuPy's ndarray */
    bool foreign;                /* results beside it are not NumPy's */
    const dl_exchange *exchange; /* its library's C entry points, if it has them */

    void *implementation; /* torch's, of a tensor that needed no gate */

    /* Owned; each may be NULL. */
    PyObject *object;      /* the array as Python knows it */
    PyObject *keeper;      /* a capsule or a copy that holds `data` */
    dl_versioned *managed; /* the same, from `exchange` */

    int64_t shape[MAX_AXES], strides[MAX_AXES]; /* strides count bytes */
} operand;

typedef struct type_facts {
    const char *name;
    int numpy;
    uint8_t dlpack;
} type_facts;

/* operand.c */

extern const type_facts tdpy_types[TD_INDEX];

/* TD_NONE if there is none such, or the kernels cannot read it as it is. */
td_type tdpy_type_of_code(int code, int64_t bits);
td_type tdpy_type_of_numpy(PyArray_Descr *dtype);

/* A 0-d operand on the host, with no memory yet. */
void tdpy_operand_start(operand *op, const char *name);
void tdpy_operand_release(operand *op);

/* The number of items in a shape; INT64_MAX if there are more. */
int64_t tdpy_size(int ndim, const int64_t *shape);

/* How many bytes after the first item lies item `number`, in C order. */
int64_t tdpy_offset(int ndim, const int64_t *shape, const int64_t *strides, int64_t number);

void tdpy_set_c_order(operand *op);

/* From an operand's lowest byte to its highest. No bytes if it has no memory. */
typedef struct extent {
    char *start;
    size_t bytes;
} extent;

extent tdpy_extent(const operand *op);

/* Whether the extent holds more than the operand's own items. */
bool tdpy_has_gaps(const operand *op);

/* A read-only NumPy array over the memory of an operand that was read from an object. */
PyObject *tdpy_numpy_view(const operand *op);

/* An operand in C order as a DLPack tensor, which borrows its shape. */
dl_tensor tdpy_dlpack_of(operand *op);

/* From a tuple of at least `ndim` integers. */
bool tdpy_read_axes(PyObject *tuple, int ndim, int64_t *values);

/* intake.c */

/* Whether `object` is an array that the binding can read without a description from Python. */
bool tdpy_is_direct(PyObject *object);

/* Describes `object` in a started operand. A library that asks is told of `stream`. */
bool tdpy_operand_read(operand *op, PyObject *object, void *stream);

/* Takes over the reference to a new tensor, which is NULL after an error. */
bool tdpy_operand_adopt_tensor(operand *op, PyObject *tensor, const dl_exchange *exchange);

/* Replaces a host operand's memory with the copy that a function of tokendraw._convert makes. */
bool tdpy_operand_convert(operand *op, const char *function);

bool tdpy_operand_from_dlpack(operand *op, const dl_tensor *tensor);

/* From the name of a dtype and a tuple of sizes, in C order. */
bool tdpy_operand_set_layout(operand *op, const char *type, PyObject *shape);

/* Sets `stream` to the current one of a device operand's library, if that has an exchange table. */
bool tdpy_operand_find_stream(operand *op);

/* tensors.c */

/* Nothing counts as a tensor until this has been called with torch imported. */
void tdpy_find_torch(void);
bool tdpy_is_tensor(PyObject *object);
bool tdpy_is_exact_tensor(PyObject *object);

/* Whether tokendraw._gate is sure to admit an exact tensor that has been read. If not, an error may
 * or may not be set. */
bool tdpy_tensor_is_plain(operand *op);

/* For a tensor from which floats are computed, with no gradient. */
bool tdpy_warn_of_gradient(const operand *op);

/* Moves a tensor's version on, so that autograd knows that it was overwritten. */
bool tdpy_note_write(const operand *op);

/* Whether tdpy_empty_tensor would allocate on this device. It never fails. */
bool tdpy_torch_allocates_on(int device);

/* For a result's type and shape, in the order of torch's current stream. */
PyObject *tdpy_empty_tensor(const operand *op);

/* cupy.c */

/* Nothing counts as CuPy's until this has been called with it imported. */
void tdpy_find_cupy(void);
bool tdpy_is_cupy(PyObject *object);

/* Describes a CuPy array. If not, an error may or may not be set, and its interface must do it. */
bool tdpy_read_cupy(operand *op, PyObject *array);

/* Gives a result that has its type and shape an array, in the order of CuPy's current stream. */
bool tdpy_make_with_cupy(operand *op);

#endif
