#include "python/arrays.h"

#include "call/arrays.h"
#include "call/scores.h"
#include "call/settings.h"
#include "call/shapes.h"
#include "python/intake.h"
#include "python/lists.h"

bool tdpy_read_input(request *r) {
    keyword key = r->function->input;
    if (!r->given[key])
        return tdpy_fail(PyExc_TypeError, "%s() needs %s, an array of shape (..., vocab)",
                         r->function->name, tdpy_keyword_name(key));
    operand *input = tdpy_add_operand(r, tdpy_keyword_name(key), r->given[key], false);
    if (!input || !tdc_take_input(&r->frame, input->view) || !tdpy_operand_find_stream(input))
        return false;
    r->input = input;
    if (input->stream != NO_STREAM && !r->given[KEY_stream])
        r->stream = input->stream;
    return true;
}

/* For a view that may have its slot already. */
static bool make_floats(request *r, operand *op) {
    tdc_view *view = op->view;
    if (td_is_float(view->type) || view->device != TDC_HOST)
        return tdc_check_floats(&r->frame, view);
    if (!tdpy_operand_convert(op, "float32"))
        return false;
    if (view->slot)
        tdc_bind(&r->frame, view, view->slot);
    return true;
}

bool tdpy_convert_input(request *r) {
    return !r->input || make_floats(r, r->input);
}

tdc_view *tdpy_add_token_ids(request *r, const char *name, PyObject *object) {
    PyObject *array = tdpy_is_direct(object) ? Py_NewRef(object) : tdpy_array_of_ids(object);
    if (!array && !PyErr_Occurred())
        array = tdpy_call_helper(HELPER_CONVERT, "token_lists", "(sO)", name, object);
    tdc_view *view = tdpy_add_converted(r, name, array);
    return view && tdc_check_token_ids(&r->frame, view) ? view : NULL;
}

static bool read_token_list(request *r, keyword key, td_array *slot) {
    const bool may_be_one = key != KEY_history && key != KEY_dry_breakers;
    PyObject *object = r->given[key];
    PyObject *list =
        may_be_one && PyLong_CheckExact(object) ? Py_BuildValue("[O]", object) : Py_NewRef(object);
    tdc_view *view = list ? tdpy_add_token_ids(r, tdpy_keyword_name(key), list) : NULL;
    Py_XDECREF(list);
    if (view && may_be_one && view->ndim == 0)
        view->shape[view->ndim++] = 1;
    return view && tdc_take_token_list(&r->frame, view, slot);
}

bool tdpy_read_sequences(request *r, const char *name, PyObject *object, td_sequences *slot) {
    PyObject *array = tdpy_is_direct(object) ? Py_NewRef(object) : tdpy_array_of_ids(object);
    if (!array && !PyErr_Occurred())
        array = tdpy_call_helper(HELPER_CONVERT, "sequences", "(sO)", name, object);
    tdc_view *view = tdpy_add_converted(r, name, array);
    return view && tdc_check_token_ids(&r->frame, view) &&
           tdc_take_sequences(&r->frame, view, slot);
}

static bool read_token_lists(request *r) {
    td_call *call = &r->frame.call;
#define X(name, types, lengths, group, ...)                                               \
    if (TDC_IS_TOKEN_LIST(types, TD_IN_##group) && KEY_##name != KEY_banned_sequences &&  \
        r->given[KEY_##name] && !read_token_list(r, KEY_##name, TD_ARRAY_OF(call, name))) \
        return false;
    TD_ARRAYS(X)
#undef X
    PyObject *sequences = r->given[KEY_banned_sequences];
    return (!sequences ||
            tdpy_read_sequences(r, "banned_sequences", sequences, &call->banned_sequences)) &&
           (r->given[KEY_history] || tdc_check_without_history(&r->frame)) &&
           (r->given[KEY_prompt_length] || !r->given[KEY_min_tokens] ||
            tdc_check_without_prompt_length(&r->frame));
}

static bool read_sparse_bias(request *r, PyObject *pair) {
    if (PyTuple_Size(pair) != 2)
        return tdpy_fail(PyExc_ValueError, "bias is a tuple of %zd; pass (ids, values)",
                         PyTuple_Size(pair));
    tdc_view *ids = tdpy_add_token_ids(r, "bias ids", PyTuple_GetItem(pair, 0));
    operand *values =
        ids ? tdpy_add_operand(r, "bias values", PyTuple_GetItem(pair, 1), false) : NULL;
    return values && tdc_take_sparse_bias(&r->frame, ids, values->view);
}

static bool read_dense_bias(request *r, PyObject *object) {
    operand *op = tdpy_add_operand(r, "bias", object, false);
    return op && tdc_take_dense_bias(&r->frame, op->view);
}

static bool read_bias(request *r, PyObject *object) {
    PyObject *bias = PyTuple_Check(object) || tdpy_is_direct(object) ? Py_NewRef(object)
                                                                     : tdpy_arrays_of_bias(object);
    if (!bias && !PyErr_Occurred())
        bias = tdpy_call_helper(HELPER_CONVERT, "bias", "(O)", object);
    bool ok = bias && (PyTuple_Check(bias) ? read_sparse_bias(r, bias) : read_dense_bias(r, bias));
    Py_XDECREF(bias);
    return ok;
}

static bool read_mask(request *r, PyObject *object) {
    PyObject *mask = PyList_Check(object) || PyTuple_Check(object)
                         ? tdpy_call_helper(HELPER_CONVERT, "mask", "(O)", object)
                         : Py_NewRef(object);
    tdc_view *view = tdpy_add_converted(r, "mask", mask);
    return view && tdc_take_mask(&r->frame, view);
}

static bool read_bitmask(request *r, PyObject *object) {
    tdc_frame *f = &r->frame;
    const int64_t end = !r->input ? 0 : r->given[KEY_ids] ? -1 : f->call.vocab_offset + f->columns;
    PyObject *words = PyList_Check(object) || PyTuple_Check(object)
                          ? tdpy_call_helper(HELPER_CONVERT, "bitmask", "(OL)", object, end)
                          : Py_NewRef(object);
    tdc_view *view = tdpy_add_converted(r, "bitmask", words);
    return view && tdc_take_bitmask(f, view);
}

static bool read_ids(request *r, PyObject *object) {
    tdc_view *view = tdpy_add_token_ids(r, "ids", object);
    return view && tdc_take_ids(&r->frame, view);
}

static bool if_given(request *r, keyword key, bool (*read)(request *r, PyObject *object)) {
    return !r->given[key] || read(r, r->given[key]);
}

bool tdpy_read_arrays(request *r) {
    return read_token_lists(r) && if_given(r, KEY_bias, read_bias) &&
           if_given(r, KEY_mask, read_mask) && if_given(r, KEY_bitmask, read_bitmask) &&
           if_given(r, KEY_ids, read_ids);
}

static bool read_for_gradient(request *r, keyword key, td_array *slot, bool written) {
    if (!r->given[key])
        return true;
    operand *op = tdpy_add_operand(r, tdpy_keyword_name(key), r->given[key], written);
    return op && tdc_take_for_gradient(&r->frame, op->view, slot);
}

bool tdpy_read_scored(request *r) {
    tdc_frame *f = &r->frame;
    if (!f->purpose.scores)
        return true;
    if (!r->given[KEY_tokens])
        return tdpy_fail(PyExc_TypeError, "score() needs tokens, of shape (...) or (..., m)");
    if (!r->given[KEY_seed] && tdc_setting_is_on(f, TD_SETTING_xtc_probability))
        return tdpy_fail(PyExc_ValueError, "xtc_probability is on, but seed is None; pass the "
                                           "seed, step and lane of the draw, for XTC's coin");
    tdc_view *view = tdpy_add_token_ids(r, "tokens", r->given[KEY_tokens]);
    return view && tdc_take_scored(f, view, r->given[KEY_history_length]) &&
           read_for_gradient(r, KEY_gradient, &f->call.gradient, true) &&
           read_for_gradient(r, KEY_logprob_grad, &f->call.logprob_grad, false) &&
           read_for_gradient(r, KEY_entropy_grad, &f->call.entropy_grad, false) &&
           read_for_gradient(r, KEY_memo, &f->extras.memo, !r->given[KEY_gradient]);
}

static bool read_draft_probs(request *r, PyObject *object) {
    operand *op = tdpy_add_operand(r, "draft_probs", object, false);
    return op && tdc_take_draft_probs(&r->frame, op->view) && make_floats(r, op);
}

bool tdpy_read_drafts(request *r) {
    if (!r->frame.purpose.verifies)
        return true;
    if (!r->given[KEY_draft_tokens])
        return tdpy_fail(PyExc_TypeError, "verify() needs draft_tokens, of shape (..., d)");
    tdc_view *view = tdpy_add_token_ids(r, "draft_tokens", r->given[KEY_draft_tokens]);
    return view && tdc_take_drafts(&r->frame, view) &&
           if_given(r, KEY_draft_probs, read_draft_probs);
}
