/* A seed that is torch's noise. tokendraw._torch_seed moves its stream on. */
#ifndef TD_PYTHON_TORCH_SEED_H
#define TD_PYTHON_TORCH_SEED_H

#include "python/request.h"

bool tdpy_check_torch_seed(request *r);

/* Moves the stream on, if the call has one. Should the call then fail, it returns what it took. */
bool tdpy_take_torch_noise(request *r);
void tdpy_return_torch_noise(request *r);

#endif
