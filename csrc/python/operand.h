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
    bool foreign;                /* results beside it are not NumPy's */
    const dl_exchange *exchange; /* its library's C entry points, if it has them */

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

/* intake.c */

/* Whether `object` is an array that the binding can read without a description from Python. */
bool tdpy_is_direct(PyObject *object);

/* Describes `object` in a started operand. A library that asks is told of `stream`. */
bool tdpy_operand_read(operand *op, PyObject *object, void *stream);

/* Replaces a host operand's memory with the copy that a function of tokendraw._convert makes. */
bool tdpy_operand_convert(operand *op, const char *function);

bool tdpy_operand_from_dlpack(operand *op, const dl_tensor *tensor);

/* From the name of a dtype and a tuple of sizes, in C order. */
bool tdpy_operand_set_layout(operand *op, const char *type, PyObject *shape);

/* Sets `stream` to the current one of a device operand's library, if that has an exchange table. */
bool tdpy_operand_find_stream(operand *op);

/* tensors.c */

/* Nothing counts as a tensor until this has been called with torch imported. */
bool tdpy_find_torch(void);
bool tdpy_is_tensor(PyObject *object);
bool tdpy_is_exact_tensor(PyObject *object);

/* Whether tokendraw._gate is sure to admit an exact tensor that has been read. If not, an error may
 * or may not be set. */
bool tdpy_tensor_is_plain(const operand *op);

/* For a tensor from which floats are computed, with no gradient. */
bool tdpy_warn_of_gradient(const operand *op);

/* Moves a tensor's version on, so that autograd knows that it was overwritten. */
bool tdpy_note_write(const operand *op);

#endif
