/* Fitting any number of leading axes to the call's three. Axes of size 1 are dropped, and one
 * joins its inner neighbour where every operand allows it. Axes are never reordered, so rows keep
 * their numbers, and a part is a run of them. */
#include "python/request.h"

/* Whether a step along `axis` is, for every operand, `size` steps along `inner`. */
static bool continues(request *r, int axis, int inner, int64_t size) {
    for (EACH_OPERAND(op, r))
        if (op->slot && op->strides[axis] != op->strides[inner] * size)
            return false;
    return true;
}

int64_t tdpy_plan_parts(request *r) {
    int64_t *sizes = r->call.rows;
    int innermost[TD_ROW_AXES], used = 0; /* the leading axis whose strides each row axis has */
    for (int axis = r->lead; axis-- > 0;) {
        int64_t size = r->input->shape[axis];
        const bool positions = axis >= r->outer; /* which always have row axis 0 to themselves */
        if (size == 1 && !positions)
            continue;
        if (used > (r->outer < r->lead) &&
            continues(r, axis, innermost[used - 1], sizes[used - 1])) {
            sizes[used - 1] *= size;
        } else if (used < TD_ROW_AXES) {
            innermost[used] = axis;
            sizes[used++] = size;
        } else {
            break;
        }
    }
    for (EACH_OPERAND(op, r)) {
        if (!op->slot)
            continue;
        /* A lone item has stride 0, but may as well count as adjacent to its neighbours. */
        op->slot->item_stride =
            op->slot->length > 1 ? op->strides[r->lead] : td_type_size(op->type);
        for (int i = 0; i < used; i++)
            op->slot->row_stride[i] = op->strides[innermost[i]];
    }
    return tdpy_size(TD_ROW_AXES, sizes);
}

void tdpy_select_part(request *r, int64_t row) {
    for (EACH_OPERAND(op, r)) {
        if (op->type == TD_INDEX)
            r->call.lane.value = tdpy_offset(r->lead, r->input->shape, op->strides, row);
        else if (op->slot)
            op->slot->data = tdpy_row_of(r, op, row);
    }
}

bool tdpy_measure_parts(request *r, int64_t part_rows,
                        td_status (*measure)(const td_call *call, size_t *bytes), size_t *bytes) {
    *bytes = 0;
    for (int64_t row = 0; row < r->rows; row += part_rows) {
        size_t needed;
        tdpy_select_part(r, row);
        if (!tdpy_status_ok(measure(&r->call, &needed)))
            return false;
        *bytes = TD_MAX(*bytes, needed);
    }
    return true;
}
