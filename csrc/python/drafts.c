/* The arguments of verify that are its own. The input's last leading axis runs over positions. */
#include "python/request.h"

static bool check_shape(const request *r, const operand *op, bool has_columns) {
    int64_t shape[MAX_AXES];
    const int ndim = r->lead + has_columns;
    memcpy(shape, r->input->shape, (size_t)ndim * sizeof *shape);
    shape[r->outer]--;
    if (op->ndim == ndim && memcmp(op->shape, shape, (size_t)ndim * sizeof *shape) == 0)
        return true;
    return tdpy_fail(PyExc_ValueError,
                     "%s has shape %s and target_logits %s; pass an array of shape %s, with one "
                     "position fewer",
                     op->name, tdpy_say_shape(op->ndim, op->shape).text,
                     tdpy_say_shape(r->input->ndim, r->input->shape).text,
                     tdpy_say_shape(ndim, shape).text);
}

static bool read_draft_probs(request *r) {
    operand *op = tdpy_add_operand(r, "draft_probs", r->given[KEY_draft_probs], false);
    if (!op || !check_shape(r, op, true) || !tdpy_make_floats(op))
        return false;
    if (r->positions > 1)
        tdpy_bind(r, op, &r->extras.draft_probs);
    return true;
}

bool tdpy_read_drafts(request *r) {
    if (!(r->function->groups & VERIFY))
        return true;
    if (!r->given[KEY_draft_tokens])
        return tdpy_fail(PyExc_TypeError, "verify() needs draft_tokens, of shape (..., d)");
    r->extras.verify = r->given[KEY_draft_probs] ? TD_BY_CHANCE : TD_BY_TOKEN;
    operand *op = tdpy_add_token_ids(r, "draft_tokens", r->given[KEY_draft_tokens]);
    return op && check_shape(r, op, false) && tdpy_bind_lists(r, op, &r->extras.drafts) &&
           (!r->given[KEY_draft_probs] || read_draft_probs(r));
}
