#include "python/options.h"

#include "python/settings.h"

/* The names of an enum's values, in its order. The first is the default. */
typedef const char *const choices[];

static choices orders = {"k-then-p", "joint", "min-p-first", "temperature-last", NULL};
static choices ties = {"lowest-id", "keep", "transformers", NULL};
static choices distributions = {"kept", "unfiltered", "raw", NULL};

static bool refuse_choice(keyword key, PyObject *object, choices names) {
    PyObject *list = PyUnicode_FromFormat("'%s'", *names);
    while (list && *++names)
        PyUnicode_AppendAndDel(&list, PyUnicode_FromFormat(", '%s'", *names));
    if (list)
        tdpy_fail(PyUnicode_Check(object) ? PyExc_ValueError : PyExc_TypeError,
                  "%s is %.80R; pass one of %U", tdpy_keyword_name(key), object, list);
    Py_XDECREF(list);
    return false;
}

static bool read_choice(const request *r, keyword key, choices names, int *choice) {
    PyObject *object = r->given[key];
    *choice = 0;
    if (!object)
        return true;
    for (; PyUnicode_Check(object) && names[*choice]; ++*choice)
        if (PyUnicode_CompareWithASCIIString(object, names[*choice]) == 0)
            return true;
    return refuse_choice(key, object, names);
}

static bool read_choices(request *r) {
    int order, tie_rule, distribution;
    if (!read_choice(r, KEY_order, orders, &order) || !read_choice(r, KEY_ties, ties, &tie_rule) ||
        !read_choice(r, KEY_logprobs_of, distributions, &distribution))
        return false;
    r->frame.call.order = (td_order)order;
    r->frame.call.ties = (td_ties)tie_rule;
    r->frame.call.logprobs_of = (td_logprobs_of)distribution;
    return true;
}

/* Not by truth alone: check="never" would mean always. */
static bool read_switch(const request *r, keyword key, bool *on) {
    PyObject *object = r->given[key];
    *on = false;
    if (!object)
        return true;
    if (!PyLong_Check(object) && !PyArray_IsScalar(object, Bool))
        return tdpy_fail(PyExc_TypeError, "%s is %.80R; pass True or False", tdpy_keyword_name(key),
                         object);
    int truth = PyObject_IsTrue(object);
    *on = truth > 0;
    return truth >= 0;
}

static bool read_switches(request *r) {
    bool check, advance, force_drawn, replace, keep_given;
    if (!read_switch(r, KEY_check, &check) || !read_switch(r, KEY_advance, &advance) ||
        !read_switch(r, KEY_force_drawn, &force_drawn) || !read_switch(r, KEY_replace, &replace) ||
        !read_switch(r, KEY_keep_given, &keep_given) || !read_switch(r, KEY_ranks, &r->frame.ranks))
        return false;
    if (force_drawn && r->given[KEY_n])
        return tdpy_fail(PyExc_ValueError,
                         "force_drawn is set beside n=%.80S; leave one of them out",
                         r->given[KEY_n]);
    r->frame.call.keep_given = keep_given;
    r->frame.call.distinct = r->given[KEY_replace] && !replace;
    if (r->frame.call.distinct && r->frame.draws > TD_MAX_DISTINCT)
        return tdpy_fail(PyExc_ValueError, "n is %.80S beside replace=False; pass at most %d",
                         r->given[KEY_n], TD_MAX_DISTINCT);
    r->check = !r->given[KEY_check] ? CHECK_DEFAULT : check ? CHECK_ALWAYS : CHECK_NEVER;
    r->frame.call.advance = advance ? TD_ADVANCE_GOOD_ROWS : TD_ADVANCE_NONE;
    r->frame.call.force_drawn = force_drawn && r->given[KEY_logprobs];
    return true;
}

bool tdpy_read_options(request *r) {
    int64_t last_offset = TD_MAX_TOKENS - (r->input ? r->frame.columns : 1);
    return read_choices(r) && tdpy_read_whole(r, KEY_n, 1, TD_MAX_ITEMS, &r->frame.draws) &&
           tdpy_read_whole(r, KEY_logprobs, 0, TD_MAX_ITEMS, &r->frame.logprobs) &&
           tdpy_read_whole(r, KEY_vocab_offset, 0, last_offset, &r->frame.call.vocab_offset) &&
           read_switches(r);
}

bool tdpy_read_stream(request *r) {
    if (!r->given[KEY_stream])
        return true;
    PyObject *handle =
        tdpy_call_helper(HELPER_LIBRARIES, "stream_handle", "(O)", r->given[KEY_stream]);
    if (!handle)
        return false;
    r->stream = tdpy_stream_from_handle(PyLong_AsLongLong(handle));
    Py_DECREF(handle);
    return !PyErr_Occurred();
}
