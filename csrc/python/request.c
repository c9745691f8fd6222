/* The course of a call. Every argument is checked before anything is allocated or written. */
#include "python/request.h"

#include "python/signals.h"

static td_call default_call;

bool tdpy_request_init(void) {
    default_call = td_defaults();
    default_call.lane.value = 0;
    return tdpy_keywords_init() && tdpy_seeds_init() && tdpy_flags_init() && tdpy_signals_init();
}

static void start(request *r, const signature *function) {
    r->function = function;
    r->input = r->out = r->results = NULL;
    r->columns = TD_MAX_TOKENS;
    r->device = HOST;
    r->stream = DEFAULT_STREAM;
    r->seed_repeats = r->torch_seed = false;
    r->stream_before = NULL;
    r->operand_count = 0;
    r->call = default_call;
    r->call.logits = (function->groups & EDIT) != 0;
    r->call.isa = tdpy_options.isa;
    r->extras = (td_extras){.routes = tdpy_options.routes};
    r->call.extras = &r->extras;
}

static void finish(request *r) {
    /* A library's deleter may run Python code, which must not find an error set. */
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    if (type && r->stream_before)
        tdpy_return_torch_noise(r);
    Py_XDECREF(r->stream_before);
    for (EACH_OPERAND(op, r))
        tdpy_operand_release(op);
    PyErr_Restore(type, error, traceback);
}

static bool measure_input(request *r, const operand *input) {
    r->lead = input->ndim - 1;
    r->rows = tdpy_size(r->lead, input->shape);
    r->columns = input->ndim ? input->shape[r->lead] : 0;
    const bool verifies = r->function->groups & VERIFY;
    r->outer = r->lead - verifies;
    r->positions = !verifies ? 1 : r->outer < 0 ? 0 : input->shape[r->outer];
    const char *way_out = NULL;
    if (r->positions == 0 || r->positions > TD_MAX_ITEMS + 1)
        way_out = "pass an array of shape (..., d + 1, vocab), for d drafts from 0 to 2**24";
    else if (r->columns == 0)
        way_out = "pass an array of shape (..., vocab), with at least one column";
    else if (r->columns > TD_MAX_TOKENS)
        way_out = "pass at most 2**31 columns";
    else if (r->rows >= TD_MAX_TOKENS)
        way_out = "pass fewer than 2**31 rows";
    return !way_out || tdpy_fail(PyExc_ValueError, "%s has shape %s; %s", input->name,
                                 tdpy_say_shape(input->ndim, input->shape).text, way_out);
}

bool tdpy_make_floats(operand *op) {
    if (td_is_float(op->type))
        return true;
    return op->device == HOST
               ? tdpy_operand_convert(op, "float32")
               : tdpy_refuse_type(op, "float32, float16, bfloat16 or float64 on a GPU");
}

static bool read_input(request *r) {
    keyword key = r->function->input;
    if (!r->given[key])
        return tdpy_fail(PyExc_TypeError, "%s() needs %s, an array of shape (..., vocab)",
                         r->function->name, tdpy_keyword_name(key));
    operand *input = tdpy_add_operand(r, tdpy_keyword_name(key), r->given[key], false);
    if (!input || !measure_input(r, input))
        return false;
    r->input = input;
    r->device = input->device;
    tdpy_bind(r, input, &r->call.input);
    if (!tdpy_operand_find_stream(input))
        return false;
    if (input->stream != NO_STREAM && !r->given[KEY_stream])
        r->stream = input->stream;
    return true;
}

static bool convert_input(request *r) {
    if (!r->input || td_is_float(r->input->type))
        return true;
    if (!tdpy_make_floats(r->input))
        return false;
    tdpy_bind(r, r->input, &r->call.input);
    return true;
}

/* Rows are converted late and the seed is read last, so that a call refused for another argument
 * copies nothing large and leaves a generator as it was. */
static bool read_arguments(request *r) {
    return tdpy_read_options(r) && tdpy_read_settings(r) && tdpy_read_edits(r) &&
           tdpy_read_ids(r) && tdpy_read_out(r) && tdpy_read_drafts(r) && convert_input(r) &&
           tdpy_read_seed(r);
}

static bool run(request *r) {
    if (r->device != HOST)
        return tdpy_run_on_device(r);
    return tdpy_take_torch_noise(r) && tdpy_check_ids(r) && tdpy_make_results(r) &&
           (!r->rows || tdpy_run_on_host(r, r->check != CHECK_NEVER));
}

PyObject *tdpy_serve(const signature *function, PyObject *const *args, Py_ssize_t positional,
                     PyObject *names) {
    request r;
    start(&r, function);
    bool ok = tdpy_sort_arguments(function, args, positional, names, r.given) &&
              tdpy_warn_of_bad_rows() && tdpy_read_stream(&r) && read_input(&r) &&
              read_arguments(&r) && tdpy_check_writes(&r) && tdpy_watch_seed_reuse(&r) && run(&r);
    PyObject *result = ok ? tdpy_deliver(&r) : NULL;
    finish(&r);
    return result;
}

PyObject *tdpy_check_only(const signature *function, PyObject *const *args, Py_ssize_t positional,
                          PyObject *names) {
    request r;
    start(&r, function);
    bool ok = tdpy_sort_arguments(function, args, positional, names, r.given) &&
              tdpy_read_stream(&r) && read_arguments(&r);
    finish(&r);
    return ok ? Py_NewRef(Py_None) : NULL;
}
