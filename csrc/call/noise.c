#include "call/noise.h"

#include "call/settings.h"
#include "call/shapes.h"
#include "core/base/items.h"
#include "core/plan/settings.h"

bool tdc_has_noise(tdc_frame *f) {
    return f->purpose.draws || tdc_setting_is_on(f, TD_SETTING_xtc_probability);
}

#define IS_SCALAR(setting) ((setting).rows.type == TD_NONE)

bool tdc_is_random(tdc_frame *f) {
    const td_call *call = &f->call;
    if (!tdc_has_noise(f) || (IS_SCALAR(call->temperature) && call->temperature.value <= 0))
        return false;
    bool one_by_k =
        IS_SCALAR(call->top_k) && call->top_k.value == 1 && call->ties == TD_TIES_LOWEST_ID;
    bool one_by_p = IS_SCALAR(call->top_p) && call->top_p.value <= 0 && call->ties != TD_TIES_KEEP;
    return !((one_by_k || one_by_p) && IS_SCALAR(call->min_keep) && call->min_keep.value == 1);
}

bool tdc_every_row_is_greedy(tdc_frame *f) {
    const tdc_view *view = tdc_view_in(f, &f->call.temperature.rows);
    if (!view || view->device != TDC_HOST)
        return false;
    for (int64_t row = 0; row < f->rows; row++)
        if (td_load_float(tdc_row_of(f, view, row), view->type) > 0)
            return false;
    return true;
}

bool tdc_shape_lanes(tdc_frame *f, int64_t *shape) {
    const tdc_view *seeds = tdc_view_in(f, &f->call.seed.rows);
    for (int axis = 0; axis < f->outer; axis++)
        shape[axis] = !seeds || seeds->shape[axis] == 1 ? f->input->shape[axis] : 1;
    return f->rows && tdc_size(f->outer, shape) > 1;
}

void tdc_number_lanes(tdc_frame *f, tdc_view *lanes, const int64_t *shape) {
    lanes->type = TD_INDEX;
    lanes->ndim = f->outer;
    int64_t stride = 1;
    for (int axis = f->outer; axis-- > 0; stride *= shape[axis]) {
        lanes->shape[axis] = shape[axis];
        lanes->strides[axis] = stride;
    }
    tdc_bind_outer(f, lanes, &f->call.lane.rows);
}
