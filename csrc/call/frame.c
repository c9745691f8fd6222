#include "call/frame.h"

#include <stdarg.h>
#include <stdio.h>

#include "core/plan/extras.h"

static td_call default_call;

__attribute__((constructor)) static void fill_default_call(void) {
    default_call = td_defaults();
    default_call.lane.value = 0; /* tdc_number_lanes knows every axis, and a part only three */
}

void tdc_start(tdc_frame *f, tdc_purpose purpose, const tdc_hooks *hooks) {
    f->purpose = purpose;
    f->hooks = hooks;
    f->error = TDC_NO_ERROR;
    f->input = NULL;
    f->columns = TD_MAX_TOKENS;
    f->device = TDC_HOST;
    f->draws = f->logprobs = TDC_NO_AXIS;
    f->ranks = false;
    f->named = 0;
    f->view_count = 0;
    f->call = default_call;
    f->call.logits = purpose.logits;
    f->call.extras = &f->extras;
    f->extras = (td_extras){0};
}

tdc_view *tdc_add_view(tdc_frame *f, const char *name) {
    tdc_view *view = &f->views[f->view_count++];
    tdc_start_view(view, name);
    return view;
}

tdc_view *tdc_view_in(tdc_frame *f, const td_array *slot) {
    if (slot->type == TD_NONE)
        return NULL;
    for (TDC_EACH_VIEW(view, f))
        if (view->slot == slot)
            return view;
    return NULL;
}

char *tdc_row_of(const tdc_frame *f, const tdc_view *view, int64_t row) {
    return view->data ? view->data + tdc_offset(f->lead, f->input->shape, view->strides, row)
                      : NULL;
}

bool tdc_refuse(tdc_frame *f, tdc_error error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(f->message, sizeof f->message, format, arguments);
    va_end(arguments);
    f->error = error;
    return false;
}

bool tdc_refuse_type(tdc_frame *f, const tdc_view *view, const char *wanted) {
    return tdc_refuse(f, TDC_TYPE_ERROR, "%s has type %s; pass %s", view->name,
                      tdc_say_type(view->type), wanted);
}

bool tdc_check_device(tdc_frame *f, const tdc_view *view) {
    if (view->device == f->device || (view->device == TDC_HOST && !view->written))
        return true;
    /* An empty array of the CUDA array interface has no address that could tell its device. */
    if (view->device != TDC_HOST && f->device != TDC_HOST && !view->data)
        return true;
    return tdc_refuse(f, TDC_VALUE_ERROR, "%s is on %s and %s on %s; move it to that device",
                      view->name, tdc_say_device(view->device).text, f->input->name,
                      tdc_say_device(f->device).text);
}
