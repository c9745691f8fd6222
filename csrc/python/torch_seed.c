#include "python/torch_seed.h"

#include "call/settings.h"
#include "call/shapes.h"

static bool refuse_beside(const char *what) {
    return tdpy_fail(PyExc_ValueError,
                     "seed is torch's noise, which has no place for %s; leave that out, or pass "
                     "an integer seed",
                     what);
}

bool tdpy_check_torch_seed(request *r) {
    static const keyword others[] = {KEY_step, KEY_lane, KEY_n};
    if (r->frame.purpose.verifies)
        return tdpy_fail(PyExc_ValueError,
                         "seed is torch's noise, which verify cannot use; pass an integer seed");
    for (int i = 0; i < COUNT_OF(others); i++)
        if (r->given[others[i]] && !(others[i] == KEY_n && r->frame.call.distinct))
            return refuse_beside(tdpy_keyword_name(others[i]));
    return !tdc_setting_is_on(&r->frame, TD_SETTING_xtc_probability) ||
           refuse_beside("xtc_probability");
}

static bool bind_twisted(request *r, PyObject *words) {
    operand *op = tdpy_add_operand(r, "seed", words, false);
    if (!op)
        return false;
    tdc_frame *f = &r->frame;
    tdc_view *view = op->view;
    view->type = TD_UINT64;
    view->ndim = f->lead + 1;
    memcpy(view->shape, f->input->shape, (size_t)f->lead * sizeof *view->shape);
    view->shape[f->lead] = f->extras.torch.vocab_size;
    tdc_set_c_order(view);
    tdc_bind(f, view, &f->extras.torch.twisted);
    return true;
}

bool tdpy_take_torch_noise(request *r) {
    if (!r->torch_seed || !r->frame.purpose.draws)
        return true;
    td_call *call = &r->frame.call;
    td_torch *torch = &r->frame.extras.torch;
    const bool greedy = call->temperature.rows.type == TD_NONE && call->temperature.value <= 0;
    const int64_t used = TD_MIN(call->count.value, r->frame.columns);
    PyObject *taken = tdpy_call_helper(
        HELPER_TORCH_SEED, "take", "(OLLLOiO)", r->given[KEY_seed], greedy ? 0LL : r->frame.rows,
        r->frame.columns, r->given[KEY_ids] ? 0LL : call->vocab_offset + used,
        r->given[KEY_ids] || call->vocab_offset ? Py_True : Py_False, r->frame.device,
        r->input->tensor && !call->logits ? r->input->object : Py_None);
    PyObject *words = NULL, *before = NULL;
    bool ok = taken && PyArg_ParseTuple(taken, "IKKIOO", &torch->vocab_size, &call->seed.value,
                                        &torch->offset, &torch->threads, &words, &before);
    if (ok && before != Py_None) {
        r->stream_before = Py_NewRef(before);
        torch->source = words == Py_None ? TD_TORCH_CUDA : TD_TORCH_CPU;
        ok = words == Py_None || bind_twisted(r, words);
    }
    Py_XDECREF(taken);
    return ok;
}

void tdpy_return_torch_noise(request *r) {
    Py_XDECREF(tdpy_call_helper(HELPER_TORCH_SEED, "restore", "(OO)", r->given[KEY_seed],
                                r->stream_before));
}
