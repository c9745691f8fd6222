#include "call/results.h"

#include "call/shapes.h"

static tdc_result first_result(tdc_frame *f) {
    return f->purpose.draws ? (tdc_result){"tokens", &f->call.tokens, TD_INT64, f->draws}
                            : (tdc_result){"filtered", &f->call.filtered, TD_FLOAT32, f->columns};
}

static int list_scores(tdc_frame *f, tdc_result *results) {
    td_call *call = &f->call;
    if (call->gradient.type != TD_NONE)
        return 0;
    results[0] = (tdc_result){"logprob", &call->logprob, TD_FLOAT32, f->draws};
    results[1] = (tdc_result){"entropy", &call->entropy, TD_FLOAT32, TDC_NO_AXIS};
    results[2] = (tdc_result){"support", &call->support, TD_INT64, TDC_NO_AXIS};
    results[3] = (tdc_result){"rank", &call->rank, TD_INT64, f->draws};
    return 3 + f->ranks;
}

int tdc_list_results(tdc_frame *f, tdc_result results[TDC_MOST_RESULTS]) {
    td_call *call = &f->call;
    int count = 0;
    if (f->purpose.scores)
        return list_scores(f, results);
    results[count++] = first_result(f);
    if (f->purpose.verifies)
        results[count++] = (tdc_result){"count", &call->emitted, TD_INT64, TDC_NO_AXIS};
    if (f->logprobs == TDC_NO_AXIS)
        return count;
    const tdc_result details[] = {
        {"logprob", &call->logprob, TD_FLOAT32, f->draws},
        {"top_ids", &call->top_ids, TD_INT64, f->logprobs},
        {"top_logprobs", &call->top_logprobs, TD_FLOAT32, f->logprobs},
        {"support", &call->support, TD_INT64, TDC_NO_AXIS},
        {"entropy", &call->entropy, TD_FLOAT32, TDC_NO_AXIS},
    };
    _Static_assert(sizeof details / sizeof *details + 2 <= TDC_MOST_RESULTS,
                   "raise TDC_MOST_RESULTS");
    memcpy(results + count, details, sizeof details);
    return count + (int)(sizeof details / sizeof *details);
}

static bool is_for_sequences(const tdc_frame *f, const tdc_result *result) {
    return result->slot == &f->call.emitted;
}

void tdc_shape_result(tdc_frame *f, const tdc_result *result, tdc_view *view) {
    view->written = true;
    view->device = f->device;
    view->type = result->type;
    view->ndim = is_for_sequences(f, result) ? f->outer : f->lead + (result->length != TDC_NO_AXIS);
    for (int axis = 0; axis < view->ndim; axis++)
        view->shape[axis] = axis < f->lead ? f->input->shape[axis] : result->length;
}

void tdc_bind_result(tdc_frame *f, const tdc_result *result, tdc_view *view) {
    (is_for_sequences(f, result) ? tdc_bind_outer : tdc_bind)(f, view, result->slot);
}

bool tdc_take_out(tdc_frame *f, tdc_view *view) {
    const bool draws = f->purpose.draws;
    if (draws ? view->type != TD_INT32 && view->type != TD_INT64 : view->type != TD_FLOAT32)
        return tdc_refuse_type(f, view, draws ? "an int32 or int64 array" : "a float32 array");
    const tdc_result result = first_result(f);
    return tdc_bind_exact(f, view, result.slot, result.length);
}
