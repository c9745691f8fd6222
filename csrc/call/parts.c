#include "call/parts.h"

#include "core/base/items.h"
#include "core/base/portable.h"

/* Whether a step along `axis` is, for every operand, `size` steps along `inner`. */
static bool continues(tdc_frame *f, int axis, int inner, int64_t size) {
    for (TDC_EACH_VIEW(view, f))
        if (view->slot && view->strides[axis] != view->strides[inner] * size)
            return false;
    return true;
}

int64_t tdc_plan_parts(tdc_frame *f) {
    int64_t *sizes = f->call.rows;
    int innermost[TD_ROW_AXES], used = 0; /* the leading axis whose strides each row axis has */
    for (int axis = f->lead; axis-- > 0;) {
        int64_t size = f->input->shape[axis];
        const bool positions = axis >= f->outer; /* which always have row axis 0 to themselves */
        if (size == 1 && !positions)
            continue;
        if (used > (f->outer < f->lead) &&
            continues(f, axis, innermost[used - 1], sizes[used - 1])) {
            sizes[used - 1] *= size;
        } else if (used < TD_ROW_AXES) {
            innermost[used] = axis;
            sizes[used++] = size;
        } else {
            break;
        }
    }
    for (TDC_EACH_VIEW(view, f)) {
        if (!view->slot)
            continue;
        /* A lone item has stride 0, but may as well count as adjacent to its neighbours. */
        view->slot->item_stride =
            view->slot->length > 1 ? view->strides[f->lead] : td_type_size(view->type);
        if (view->ndim > f->lead + 1)
            ((td_sequences *)view->slot)->stride = view->strides[f->lead + 1];
        for (int i = 0; i < used; i++)
            view->slot->row_stride[i] = view->strides[innermost[i]];
    }
    return tdc_size(TD_ROW_AXES, sizes);
}

void tdc_select_part(tdc_frame *f, int64_t row) {
    for (TDC_EACH_VIEW(view, f)) {
        if (view->type == TD_INDEX)
            f->call.lane.value = tdc_offset(f->lead, f->input->shape, view->strides, row);
        else if (view->slot)
            view->slot->data = tdc_row_of(f, view, row);
    }
}

td_status tdc_measure_parts(tdc_frame *f, int64_t part_rows,
                            td_status (*measure)(const td_call *call, size_t *bytes),
                            size_t *bytes) {
    *bytes = 0;
    for (int64_t row = 0; row < f->rows; row += part_rows) {
        size_t needed;
        tdc_select_part(f, row);
        const td_status status = measure(&f->call, &needed);
        if (status != TD_OK)
            return status;
        *bytes = TD_MAX(*bytes, needed);
    }
    return TD_OK;
}
