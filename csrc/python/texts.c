#include "python/texts.h"

#include "call/arrays.h"
#include "call/shapes.h"
#include "core/base/items.h"
#include "core/plan/arrays.h"
#include "python/arrays.h"

bool tdpy_check_batch(request *r, PyObject *texts) {
    tdc_frame *f = &r->frame;
    operand *op = tdpy_add_operand(r, "the state of these Completions",
                                   PyTuple_GetItem(texts, TEXTS_lengths), true);
    if (!op)
        return false;
    const long long batch = tdc_count_items(op->view);
    tdpy_operand_release(op);
    f->view_count--;
    return (f->outer == 1 && f->input->shape[0] == batch) ||
           tdc_refuse(
               f, TDC_VALUE_ERROR,
               "%s has shape %s; pass an array of shape (%lld, %svocab), for the %lld prompts",
               f->input->name, tdc_say_shape(f->input->ndim, f->input->shape).text, batch,
               f->purpose.verifies ? "d + 1, " : "", batch);
}

/* For a view that has its slot: whether it has `length` items for each text, in C order. */
static bool lies_in_order(const tdc_frame *f, const tdc_view *view, uint32_t types,
                          int64_t length) {
    const int64_t batch = f->input->shape[0], size = td_type_size(view->type);
    return types & TD_ONLY(view->type) && view->device == f->device && view->shape[0] == batch &&
           view->shape[f->lead] == length && (length <= 1 || view->strides[f->lead] == size) &&
           (batch <= 1 || !length || view->strides[0] == length * size);
}

static bool claim(tdc_frame *f, tdc_view *view, uint32_t types, int64_t length, bool written) {
    if (!view || !lies_in_order(f, view, types, length))
        return tdc_refuse(f, TDC_VALUE_ERROR, "the state of these Completions is damaged");
    view->written = written;
    return true;
}

/* A `length` of TDC_NO_AXIS is one item for each text. */
static bool take(request *r, PyObject *texts, int place, td_array *slot, uint32_t types,
                 int64_t length) {
    tdc_frame *f = &r->frame;
    operand *op = tdpy_add_operand(r, "a held array", PyTuple_GetItem(texts, place), false);
    if (!op)
        return false;
    const bool has_axes = op->view->ndim == 1 + (length != TDC_NO_AXIS);
    if (has_axes)
        tdc_bind_outer(f, op->view, slot);
    length = length == TDC_NO_AXIS ? 1 : slot == &f->completions.tokens ? slot->length : length;
    return claim(f, has_axes ? op->view : NULL, types, length, place != TEXTS_max_tokens);
}

static bool take_logprobs(request *r, PyObject *texts) {
    td_completions *to = &r->frame.completions;
    td_call *call = &r->frame.call;
    const int64_t width = to->tokens.length;
    if (!take(r, texts, TEXTS_logprobs, &to->logprobs, TD_REALS, width) ||
        !take(r, texts, TEXTS_entropies, &to->entropies, TD_REALS, width) ||
        !take(r, texts, TEXTS_supports, &to->supports, TD_TOKENS, width))
        return false;
    if (r->frame.purpose.verifies) {
        r->frame.logprobs = 0; /* the call makes room for each position's */
        return true;
    }
    return take(r, texts, TEXTS_last_logprob, &call->logprob, TD_REALS, TDC_NO_AXIS) &&
           take(r, texts, TEXTS_last_entropy, &call->entropy, TD_REALS, TDC_NO_AXIS) &&
           take(r, texts, TEXTS_last_support, &call->support, TD_LONGS, TDC_NO_AXIS);
}

static bool take_proposed(request *r, PyObject *object) {
    tdc_frame *f = &r->frame;
    tdc_view *view = tdpy_add_token_ids(r, "drafts", object);
    if (view && (view->ndim != 2 || view->shape[0] != f->rows))
        return tdc_refuse_shape(f, view, "an array of shape (batch, drafts)");
    return view && tdc_take_token_list(f, view, &f->call.drafts);
}

static bool take_stopped(request *r, PyObject *object) {
    operand *op = tdpy_add_operand(r, "rows", object, false);
    if (op && op->view->type != TD_BOOL)
        return tdc_refuse_type(&r->frame, op->view, "a bool for each request");
    return op && tdc_bind_exact(&r->frame, op->view, &r->frame.call.mask, TDC_NO_AXIS);
}

bool tdpy_read_texts(request *r, td_action action, PyObject *texts, PyObject *drafts) {
    tdc_frame *f = &r->frame;
    td_completions *to = &f->completions;
    td_call *call = &f->call;
    *to = (td_completions){.action = action,
                           .pad_token = PyLong_AsLongLong(PyTuple_GetItem(texts, TEXTS_pad_token))};
    f->extras.completions = to;
    f->logprobs = TDC_NO_AXIS;
    PyObject *stops = PyTuple_GetItem(texts, TEXTS_stop_sequences);
    if (PyErr_Occurred() ||
        !claim(f, tdc_view_in(f, &call->history), TD_TOKENS, call->history.length, true) ||
        !claim(f, tdc_view_in(f, &call->step.rows), TD_TOKENS, 1, true) ||
        !claim(f, tdc_view_in(f, &call->prompt_length.rows), TD_TOKENS, 1, false) ||
        !claim(f, tdc_view_in(f, &call->skip.rows), TD_FLAGS, 1, true) ||
        !take(r, texts, TEXTS_max_tokens, &to->max_tokens, TD_TOKENS, TDC_NO_AXIS) ||
        !take(r, texts, TEXTS_tokens, &to->tokens, TD_TOKENS, 0) ||
        !take(r, texts, TEXTS_lengths, &to->lengths, TD_TOKENS, TDC_NO_AXIS) ||
        !take(r, texts, TEXTS_reasons, &to->reasons, TD_ONLY(TD_UINT8), TDC_NO_AXIS) ||
        (stops != Py_None && !tdpy_read_sequences(r, "stop_sequences", stops, &to->stop_sequences)))
        return false;
    if (action == TD_STOP)
        return take_stopped(r, drafts);
    if (action == TD_PROPOSE)
        return drafts == Py_None || take_proposed(r, drafts);
    return PyTuple_GetItem(texts, TEXTS_logprobs) == Py_None || take_logprobs(r, texts);
}
