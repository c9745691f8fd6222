/* An operand is a view, with what Python knows of its array. */
#ifndef TD_PYTHON_OPERAND_H
#define TD_PYTHON_OPERAND_H

#include "python/binding.h"

#include "call/view.h"
#include "python/dlpack.h"

typedef struct operand {
    tdc_view *view;
    void *stream; /* where its library queues work on it, if the array says so */

    bool tensor;                 /* `object` is torch's */
    bool cupy;                   /* it is exactly CuPy's ndarray */
    bool foreign;                /* results beside it are not NumPy's */
    const dl_exchange *exchange; /* its library's C entry points, if it has them */
    void *implementation;        /* torch's, of a tensor that needed no gate */

    /* Owned; each may be NULL. */
    PyObject *object;      /* the array as Python knows it */
    PyObject *keeper;      /* a capsule or a copy that holds the view's memory */
    dl_versioned *managed; /* the same, from `exchange` */
} operand;

typedef struct type_facts {
    int numpy;
    uint8_t dlpack;
} type_facts;

extern const type_facts tdpy_types[TD_INDEX];

/* TD_NONE if there is none such, or the kernels cannot read it as it is. */
td_type tdpy_type_of_code(int code, int64_t bits);
td_type tdpy_type_of_numpy(PyArray_Descr *dtype);

/* From a tuple of at least `ndim` integers. */
bool tdpy_read_axes(PyObject *tuple, int ndim, int64_t *values);

/* Lets go of the array, and leaves the operand as new but for its view. */
void tdpy_operand_release(operand *op);

/* A read-only NumPy array over a view's memory. `owner` may be NULL if only addresses matter. */
PyObject *tdpy_numpy_view(const tdc_view *view, PyObject *owner);

/* A view in C order as a DLPack tensor, which borrows its shape. */
dl_tensor tdpy_dlpack_of(tdc_view *view);

#endif
