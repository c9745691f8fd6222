#include "call/view.h"

#include <stdlib.h>

#include "core/base/items.h"
#include "core/base/portable.h"

int64_t tdc_size(int ndim, const int64_t *shape) {
    int64_t size = 1;
    for (int axis = 0; axis < ndim; axis++)
        if (__builtin_mul_overflow(size, shape[axis], &size))
            size = INT64_MAX;
    return size;
}

int64_t tdc_offset(int ndim, const int64_t *shape, const int64_t *strides, int64_t number) {
    int64_t offset = 0;
    for (int axis = ndim - 1; axis > 0 && number; number /= shape[axis--])
        offset += number % shape[axis] * strides[axis];
    return number ? offset + number * strides[0] : offset;
}

void tdc_set_c_order(tdc_view *view) {
    uint64_t stride = (uint64_t)td_type_size(view->type);
    for (int axis = view->ndim; axis-- > 0; stride *= (uint64_t)view->shape[axis])
        view->strides[axis] = (int64_t)stride;
}

tdc_extent tdc_extent_of(const tdc_view *view) {
    if (!view->data || !tdc_size(view->ndim, view->shape))
        return (tdc_extent){NULL, 0};
    tdc_extent all = {view->data, (size_t)td_type_size(view->type)};
    for (int axis = 0; axis < view->ndim; axis++) {
        int64_t reach = (view->shape[axis] - 1) * view->strides[axis];
        all.start += TD_MIN(reach, 0);
        all.bytes += (size_t)llabs(reach);
    }
    return all;
}

bool tdc_has_gaps(const tdc_view *view) {
    double own_bytes = td_type_size(view->type);
    for (int axis = 0; axis < view->ndim; axis++)
        if (view->strides[axis])
            own_bytes *= (double)view->shape[axis];
    return (double)tdc_extent_of(view).bytes > own_bytes;
}
