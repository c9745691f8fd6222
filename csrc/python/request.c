#include "python/request.h"

#include "python/intake.h"
#include "python/tensors.h"

/* NumPy's exact test can take exponential time. Past this many tries it answers "perhaps". */
#define OVERLAP_TRIES 100000

static bool warn(const char *message) {
    return PyErr_WarnEx(PyExc_UserWarning, message, 1) == 0;
}

static bool may_go_on(void) {
    return PyErr_CheckSignals() == 0;
}

/* NumPy compares addresses alone, so views of device memory do no harm. */
static bool compare(const tdc_view *first, const tdc_view *second, bool *shared) {
    PyObject *a = tdpy_numpy_view(first, NULL), *b = a ? tdpy_numpy_view(second, NULL) : NULL;
    PyObject *answer =
        b ? tdpy_call_helper(HELPER_NUMPY, "may_share_memory", "(OOi)", a, b, OVERLAP_TRIES) : NULL;
    *shared = answer != Py_False;
    Py_XDECREF(answer);
    Py_XDECREF(b);
    Py_XDECREF(a);
    return answer != NULL;
}

void tdpy_start_request(request *r, const signature *function) {
    static const tdc_hooks hooks = {warn, may_go_on, compare};
    const int groups = function->groups;
    r->function = function;
    r->input = r->out = r->results = NULL;
    r->stream = DEFAULT_STREAM;
    r->seed_repeats = r->torch_seed = false;
    r->stream_before = NULL;
    tdc_start(&r->frame,
              (tdc_purpose){groups & EDIT, groups & DRAW, groups & VERIFY, groups & SCORING},
              &hooks);
    r->frame.call.isa = tdpy_options.isa;
    r->frame.extras.trial = tdpy_options.trial;
}

operand *tdpy_new_operand(request *r, const char *name) {
    operand *op = &r->operands[r->frame.view_count];
    *op = (operand){.view = tdc_add_view(&r->frame, name), .stream = NO_STREAM};
    return op;
}

static bool gives_floats(const request *r) {
    return !r->frame.purpose.draws || r->given[KEY_logprobs];
}

operand *tdpy_add_operand(request *r, const char *name, PyObject *object, bool written) {
    operand *op = tdpy_new_operand(r, name);
    op->view->written = written;
    if (!tdpy_operand_read(op, object, r->stream) ||
        (r->input && !tdc_check_device(&r->frame, op->view)))
        return NULL;
    return !op->tensor || !gives_floats(r) || tdpy_warn_of_gradient(op) ? op : NULL;
}

tdc_view *tdpy_add_converted(request *r, const char *name, PyObject *converted) {
    operand *op = converted ? tdpy_add_operand(r, name, converted, false) : NULL;
    Py_XDECREF(converted);
    return op ? op->view : NULL;
}
