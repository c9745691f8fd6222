#include "python/settings.h"

#include "call/settings.h"
#include "python/intake.h"
#include "python/lists.h"

/* Python's own numbers */

typedef struct number {
    td_type type;
    union {
        int64_t integer;
        double real;
    } as;
} number;

static number number_of_int(PyObject *object, td_domain domain) {
    if (domain == TD_BITS)
        return (number){TD_UINT64, {.integer = (int64_t)PyLong_AsUnsignedLongLongMask(object)}};
    int overflow;
    int64_t integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (!overflow)
        return (number){TD_INT64, {.integer = integer}};
    double real = PyLong_AsDouble(object);
    if (PyErr_Occurred()) {
        PyErr_Clear();
        real = overflow * DBL_MAX;
    }
    return (number){TD_FLOAT64, {.real = real}};
}

/* Of type TD_NONE for anything but an int, a float, or a bool that is a flag. */
static number number_of(PyObject *object, td_domain domain) {
    if (PyFloat_CheckExact(object))
        return (number){TD_FLOAT64, {.real = PyFloat_AsDouble(object)}};
    if (PyLong_Check(object) && !PyBool_Check(object))
        return number_of_int(object, domain);
    if (domain == TD_FLAG && PyBool_Check(object))
        return (number){TD_BOOL, {.integer = object == Py_True ? -1 : 0}};
    return (number){TD_NONE, {0}};
}

static bool read_number(const request *r, keyword key, td_domain domain, PyObject *object, number n,
                        td_value *value) {
    if (!tdc_suits(domain, n.type))
        return tdpy_fail(PyExc_TypeError, "%s is %R; pass %s", tdpy_keyword_name(key), object,
                         domain == TD_FLAG ? "True or False" : "an integer");
    return td_read_setting(domain, (const char *)&n.as, n.type, r->frame.columns, value) ||
           tdpy_fail(PyExc_ValueError, "%s is %.80R; %s", tdpy_keyword_name(key), object,
                     tdc_way_out(domain));
}

/* Arrays */

static tdc_view *add_numbers(request *r, keyword key, td_domain domain, PyObject *object) {
    PyObject *array =
        PyArray_IsScalar(object, Number) ? PyArray_FromScalar(object, NULL) : Py_NewRef(object);
    tdc_view *view = tdpy_add_converted(r, tdpy_keyword_name(key), array);
    return view && tdc_check_type(&r->frame, view, domain) ? view : NULL;
}

static bool is_host_scalar(const tdc_view *view) {
    return view->device == TDC_HOST && view->ndim == 0;
}

/* Reads the one value of the newest operand, and gives that up. */
static bool take_scalar(request *r, const tdc_view *view, td_domain domain, td_value *value) {
    if (!tdc_read_items(&r->frame, view, domain, value))
        return false;
    tdpy_operand_release(&r->operands[--r->frame.view_count]);
    return true;
}

/* What None stands for in a list. seeds.c puts the lanes right once it knows the seed's shape. */
static double default_in_list(const request *r, int setting) {
    switch (setting) {
    case TD_SETTING_count: return (double)r->frame.columns;
    case TD_SETTING_history_length: return TD_MAX_ITEMS;
    case TD_SETTING_lane: return 0;
    default: return tdc_settings[setting].initial;
    }
}

bool tdpy_may_hold_none(PyObject *object) {
    return PyList_Check(object) || PyTuple_Check(object) ||
           (PyArray_Check(object) && PyArray_ISOBJECT((PyArrayObject *)object));
}

static tdc_view *add_setting(request *r, int setting, PyObject *object) {
    const tdc_setting *s = &tdc_settings[setting];
    if (!tdpy_may_hold_none(object))
        return add_numbers(r, setting, s->domain, object);
    const double absent = default_in_list(r, setting);
    PyObject *array = s->domain == TD_FLAG
                          ? tdpy_call_helper(HELPER_CONVERT, "flags", "(sO)", s->name, object)
                          : tdpy_array_of_settings(object, s->domain, absent);
    if (!array && !PyErr_Occurred())
        array = tdpy_call_helper(HELPER_CONVERT, "setting", "(sOd)", s->name, object, absent);
    tdc_view *view = array ? add_numbers(r, setting, s->domain, array) : NULL;
    Py_XDECREF(array);
    return view;
}

bool tdpy_read_setting(request *r, int setting, PyObject *object) {
    const td_domain domain = tdc_settings[setting].domain;
    td_value value = {0};
    number n = number_of(object, domain);
    if (n.type != TD_NONE) {
        if (!read_number(r, setting, domain, object, n, &value))
            return false;
    } else {
        tdc_view *view = add_setting(r, setting, object);
        if (!view || !is_host_scalar(view))
            return view && tdc_take_rows(&r->frame, setting, view);
        if (!take_scalar(r, view, domain, &value))
            return false;
    }
    tdc_set_scalar(&r->frame, setting, value);
    return true;
}

static bool read_advancing_step(request *r) {
    PyObject *object = r->given[KEY_step] ? r->given[KEY_step] : Py_None;
    if (!tdpy_may_be_written(object))
        return tdpy_fail(PyExc_TypeError, "step is %.80R; pass " TDC_STEPS_WANTED, object);
    operand *op = tdpy_add_operand(r, "step", object, true);
    return op && tdc_take_advancing_step(&r->frame, op->view);
}

bool tdpy_read_settings(request *r) {
    const bool advances = r->frame.call.advance;
    for (int setting = 0; setting < TD_SETTING_COUNT; setting++) {
        PyObject *object = r->given[setting];
        if (object && setting != TD_SETTING_seed && !(setting == TD_SETTING_step && advances) &&
            !tdpy_read_setting(r, setting, object))
            return false;
    }
    return !advances || read_advancing_step(r);
}

static bool read_host_scalar(request *r, keyword key, td_value *value) {
    PyObject *object = r->given[key];
    number n = number_of(object, TD_ANY_INTEGER);
    if (n.type != TD_NONE)
        return read_number(r, key, TD_ANY_INTEGER, object, n, value);
    const tdc_view *view = add_numbers(r, key, TD_ANY_INTEGER, object);
    if (view && !is_host_scalar(view))
        return tdpy_fail(PyExc_TypeError,
                         "%s has shape %s, on %s; pass one number for the call, on the host",
                         view->name, tdc_say_shape(view->ndim, view->shape).text,
                         tdc_say_device(view->device).text);
    return view && take_scalar(r, view, TD_ANY_INTEGER, value);
}

bool tdpy_read_whole(request *r, keyword key, int64_t low, int64_t high, int64_t *value) {
    td_value whole = {0};
    if (!r->given[key])
        return true;
    if (!read_host_scalar(r, key, &whole))
        return false;
    *value = whole.integer;
    return (low <= *value && *value <= high) ||
           tdpy_fail(PyExc_ValueError, "%s is %.80S; pass a whole number from %lld to %lld",
                     tdpy_keyword_name(key), r->given[key], (long long)low, (long long)high);
}
