/* From a Python object to an operand. All but plain arrays and tensors pass tokendraw._gate first.
 * NumPy's and CuPy's arrays, and libraries with DLPack's exchange table, are read in C alone;
 * tokendraw._libraries describes everything else. */
#ifndef TD_PYTHON_INTAKE_H
#define TD_PYTHON_INTAKE_H

#include "python/operand.h"

/* Whether `object` is an array that the binding can read without a description from Python. */
bool tdpy_is_direct(PyObject *object);

/* False for None, a scalar, a list or a tuple, which have no memory to write. */
bool tdpy_may_be_written(PyObject *object);

/* Describes `object` in a new operand. A library that asks is told of `stream`. */
bool tdpy_operand_read(operand *op, PyObject *object, void *stream);

/* Takes over the reference to a new tensor, which is NULL after an error. */
bool tdpy_operand_adopt_tensor(operand *op, PyObject *tensor, const dl_exchange *exchange);

/* Replaces a host operand's memory with the copy that a function of tokendraw._convert makes. */
bool tdpy_operand_convert(operand *op, const char *function);

bool tdpy_operand_from_dlpack(operand *op, const dl_tensor *tensor);

/* From the name of a dtype and a tuple of sizes, in C order. */
bool tdpy_set_layout(tdc_view *view, const char *type, PyObject *shape);

/* Sets `stream` to the current one of a device operand's library, if that has an exchange table. */
bool tdpy_operand_find_stream(operand *op);

#endif
