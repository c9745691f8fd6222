/* The numeric settings: a scalar, or one value for each row. core/plan/settings.h says which values
 * each takes. Whatever is on the host is checked here; the kernels check what is on a device. */
#include "python/request.h"

#include "python/lists.h"

typedef struct setting_facts {
    keyword key;
    td_domain domain;
    td_switch when;
    td_feature feature;
    double initial;
    size_t offset, rows_offset; /* in td_call */
} setting_facts;

#define X(name, kind, domain, initial, group, when, feature) \
    {KEY_##name,                                             \
     domain,                                                 \
     TD_ON_##when,                                           \
     TD_FEATURE_##feature,                                   \
     (double)(initial),                                      \
     offsetof(td_call, name),                                \
     offsetof(td_call, name.rows)},
static const setting_facts settings[] = {TD_SETTINGS(X)};
#undef X

static const char *way_out(td_domain domain) {
    switch (domain) {
    case TD_FROM_ONE: return "pass a whole number, 1 or more";
    case TD_WORD: return "pass a whole number from 0 to 2**32 - 1";
    case TD_COLUMNS: return "pass a whole number from 0 to the number of columns";
    case TD_NOT_NAN: return "pass a number";
    case TD_FINITE: return "pass a number that is finite in float32";
    case TD_POSITIVE: return "pass a number above 0 that is finite in float32";
    default: return "pass a whole number";
    }
}

static td_array *rows_of(request *r, const setting_facts *s) {
    return (td_array *)((char *)&r->call + s->rows_offset);
}

static void set_scalar(request *r, const setting_facts *s, td_value value) {
    void *field = (char *)&r->call + s->offset;
    if (td_domain_is_integer(s->domain))
        ((td_integer *)field)->value = value.integer;
    else
        ((td_real *)field)->value = value.real;
}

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

/* Of type TD_NONE for anything but an int or a float. */
static number number_of(PyObject *object, td_domain domain) {
    if (PyFloat_CheckExact(object))
        return (number){TD_FLOAT64, {.real = PyFloat_AsDouble(object)}};
    if (PyLong_Check(object) && !PyBool_Check(object))
        return number_of_int(object, domain);
    return (number){TD_NONE, {0}};
}

static bool suits(td_domain domain, td_type type) {
    return td_is_integer(type) || (td_is_float(type) && domain != TD_BITS);
}

static bool read_number(const request *r, keyword key, td_domain domain, PyObject *object, number n,
                        td_value *value) {
    if (!suits(domain, n.type))
        return tdpy_fail(PyExc_TypeError, "%s is %R; pass an integer", tdpy_keyword_name(key),
                         object);
    return td_read_setting(domain, (const char *)&n.as, n.type, r->columns, value) ||
           tdpy_fail(PyExc_ValueError, "%s is %.80R; %s", tdpy_keyword_name(key), object,
                     way_out(domain));
}

/* Arrays */

static const char *item_of(const operand *op, int64_t number) {
    return op->data + tdpy_offset(op->ndim, op->shape, op->strides, number);
}

/* Leaves the last item in *value. */
static bool read_items(const request *r, const operand *op, td_domain domain, td_value *value) {
    int64_t size = tdpy_size(op->ndim, op->shape);
    for (int64_t i = 0; i < size; i++) {
        if (td_read_setting(domain, item_of(op, i), op->type, r->columns, value))
            continue;
        return tdpy_fail(PyExc_ValueError, op->ndim ? "%s[%s] is %s; %s" : "%s%s is %s; %s",
                         op->name, tdpy_say_index(op->ndim, op->shape, i).text,
                         tdpy_say_number(td_load_double(item_of(op, i), op->type)).text,
                         way_out(domain));
    }
    return true;
}

static operand *add_numbers(request *r, keyword key, td_domain domain, PyObject *object) {
    PyObject *array =
        PyArray_IsScalar(object, Number) ? PyArray_FromScalar(object, NULL) : Py_NewRef(object);
    operand *op = array ? tdpy_add_operand(r, tdpy_keyword_name(key), array, false) : NULL;
    Py_XDECREF(array);
    if (!op || suits(domain, op->type))
        return op;
    tdpy_refuse_type(op, domain == TD_BITS ? "integers" : "integers or floats");
    return NULL;
}

static bool is_host_scalar(const operand *op) {
    return op->device == HOST && op->ndim == 0;
}

/* Gives up the newest operand, whose one value has been read. */
static void drop_scalar(request *r) {
    tdpy_operand_release(&r->operands[--r->operand_count]);
}

/* The shape comes before the values, since a broadcast array may be vast. */
static bool bind_rows(request *r, const setting_facts *s, operand *op) {
    operand as_given = *op;
    td_value value;
    return tdpy_bind_per_row(r, op, rows_of(r, s)) &&
           (op->device != HOST || read_items(r, &as_given, s->domain, &value));
}

/* What None stands for in a list. seeds.c puts the lanes right once it knows the seed's shape. */
static double default_in_list(const request *r, const setting_facts *s) {
    switch (s->key) {
    case KEY_count: return (double)r->columns;
    case KEY_history_length: return TD_MAX_ITEMS;
    case KEY_lane: return 0;
    default: return s->initial;
    }
}

bool tdpy_may_hold_none(PyObject *object) {
    return PyList_Check(object) || PyTuple_Check(object) ||
           (PyArray_Check(object) && PyArray_ISOBJECT((PyArrayObject *)object));
}

static operand *add_setting(request *r, const setting_facts *s, PyObject *object) {
    if (!tdpy_may_hold_none(object))
        return add_numbers(r, s->key, s->domain, object);
    const double absent = default_in_list(r, s);
    PyObject *array = tdpy_array_of_settings(object, s->domain, absent);
    if (!array && !PyErr_Occurred())
        array = tdpy_call_helper(HELPER_CONVERT, "setting", "(sOd)", tdpy_keyword_name(s->key),
                                 object, absent);
    operand *op = array ? add_numbers(r, s->key, s->domain, array) : NULL;
    Py_XDECREF(array);
    return op;
}

bool tdpy_read_setting(request *r, int setting, PyObject *object) {
    const setting_facts *s = &settings[setting];
    td_value value = {0};
    number n = number_of(object, s->domain);
    if (n.type != TD_NONE) {
        if (!read_number(r, s->key, s->domain, object, n, &value))
            return false;
    } else {
        operand *op = add_setting(r, s, object);
        if (!op || !is_host_scalar(op))
            return op && bind_rows(r, s, op);
        if (!read_items(r, op, s->domain, &value))
            return false;
        drop_scalar(r);
    }
    set_scalar(r, s, value);
    return true;
}

static bool read_advancing_step(request *r) {
    PyObject *object = r->given[KEY_step] ? r->given[KEY_step] : Py_None;
    const char *wanted = "an int32 or int64 array, for advance=True";
    if (object == Py_None || PyArray_IsAnyScalar(object) || PyList_Check(object) ||
        PyTuple_Check(object))
        return tdpy_fail(PyExc_TypeError, "step is %.80R; pass %s", object, wanted);
    operand *op = tdpy_add_operand(r, "step", object, true);
    if (!op)
        return false;
    if (op->type != TD_INT32 && op->type != TD_INT64)
        return tdpy_refuse_type(op, wanted);
    if (r->input && r->rows && tdpy_size(op->ndim, op->shape) < r->rows / r->positions)
        return tdpy_fail(PyExc_ValueError,
                         "step has shape %s; advance=True needs an entry for each row, %s",
                         tdpy_say_shape(op->ndim, op->shape).text,
                         tdpy_say_shape(r->outer, r->input->shape).text);
    return bind_rows(r, &settings[TD_SETTING_step], op);
}

bool tdpy_read_settings(request *r) {
    for (int setting = 0; setting < TD_SETTING_COUNT; setting++) {
        PyObject *object = r->given[settings[setting].key];
        bool read_apart =
            setting == TD_SETTING_seed || (setting == TD_SETTING_step && r->call.advance);
        if (object && !read_apart && !tdpy_read_setting(r, setting, object))
            return false;
    }
    return !r->call.advance || read_advancing_step(r);
}

static bool read_host_scalar(request *r, keyword key, td_value *value) {
    PyObject *object = r->given[key];
    number n = number_of(object, TD_ANY_INTEGER);
    if (n.type != TD_NONE)
        return read_number(r, key, TD_ANY_INTEGER, object, n, value);
    operand *op = add_numbers(r, key, TD_ANY_INTEGER, object);
    if (!op)
        return false;
    if (!is_host_scalar(op))
        return tdpy_fail(
            PyExc_TypeError, "%s has shape %s, on %s; pass one number for the call, on the host",
            op->name, tdpy_say_shape(op->ndim, op->shape).text, tdpy_say_device(op->device).text);
    bool ok = read_items(r, op, TD_ANY_INTEGER, value);
    if (ok)
        drop_scalar(r);
    return ok;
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

/* For the edits that read the history, and XTC. */
static bool switches_on(const setting_facts *s, double value) {
    return s->when == TD_ON_ABOVE ? value > s->initial : value != s->initial;
}

bool tdpy_setting_is_on(request *r, int setting) {
    const setting_facts *s = &settings[setting];
    if (!r->given[s->key])
        return false;
    operand *op = tdpy_operand_in(r, rows_of(r, s));
    const void *field = (char *)&r->call + s->offset;
    if (!op)
        return switches_on(s, td_domain_is_integer(s->domain)
                                  ? (double)((const td_integer *)field)->value
                                  : ((const td_real *)field)->value);
    for (int64_t i = tdpy_size(op->ndim, op->shape); i-- > 0;)
        if (op->device != HOST || switches_on(s, td_load_float(item_of(op, i), op->type)))
            return true;
    op->slot->type = TD_NONE;
    op->slot = NULL;
    op->data = NULL;
    return false;
}

const char *tdpy_first_on(request *r, td_features features) {
    for (int setting = 0; setting < TD_SETTING_COUNT; setting++)
        if (r->given[setting] && TD_FEATURE_BIT(settings[setting].feature) & features &&
            tdpy_setting_is_on(r, setting))
            return tdpy_keyword_name(settings[setting].key);
    return NULL;
}

PyObject *tdpy_describe_refusal(const td_fault *fault) {
    const setting_facts *s = settings;
    while (s < settings + TD_SETTING_COUNT - 1 && s->offset != (size_t)fault->where)
        s++;
    return PyUnicode_FromFormat("%s is %s; %s", tdpy_keyword_name(s->key),
                                tdpy_say_number(fault->value).text, way_out(s->domain));
}
