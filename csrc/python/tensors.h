/* What a torch tensor has that DLPack does not tell: a storage, a sign, a version and a gradient.
 * Each is asked by torch's quickest way, since any of its Python calls shows in a short draw. */
#ifndef TD_PYTHON_TENSORS_H
#define TD_PYTHON_TENSORS_H

#include "python/operand.h"

bool tdpy_tensors_init(void);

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

/* Of a view's shape, device and type, int64 or float32, in the order of torch's current stream. */
PyObject *tdpy_empty_tensor(const tdc_view *view);

#endif
