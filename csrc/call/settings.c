#include "call/settings.h"

#include "call/shapes.h"
#include "core/base/items.h"
#include "core/base/portable.h"
#include "core/plan/features.h"
#include "core/plan/settings.h"

#define X(name, kind, domain, initial, group, when, feature) \
    {#name,                                                  \
     domain,                                                 \
     TD_ON_##when,                                           \
     TD_FEATURE_##feature,                                   \
     (double)(initial),                                      \
     offsetof(td_call, name),                                \
     offsetof(td_call, name.rows)},
const tdc_setting tdc_settings[] = {TD_SETTINGS(X)};
#undef X

const char *tdc_way_out(td_domain domain) {
    switch (domain) {
    case TD_FROM_ONE: return "pass a whole number, 1 or more";
    case TD_WORD: return "pass a whole number from 0 to 2**32 - 1";
    case TD_COLUMNS: return "pass a whole number from 0 to the number of columns";
    case TD_FLAG: return "pass True or False";
    case TD_NOT_NAN: return "pass a number";
    case TD_FINITE: return "pass a number that is finite in float32";
    case TD_POSITIVE: return "pass a number above 0 that is finite in float32";
    default: return "pass a whole number";
    }
}

bool tdc_suits(td_domain domain, td_type type) {
    if (domain == TD_FLAG)
        return type == TD_BOOL;
    return td_is_integer(type) || (td_is_float(type) && domain != TD_BITS);
}

bool tdc_check_type(tdc_frame *f, const tdc_view *view, td_domain domain) {
    return tdc_suits(domain, view->type) ||
           tdc_refuse_type(f, view,
                           domain == TD_FLAG   ? "bools"
                           : domain == TD_BITS ? "integers"
                                               : "integers or floats");
}

/* How many items lie before the first that is refused. Inlined, it is made for one type. */
TD_HOST_DEVICE int64_t count_accepted(const tdc_view *view, td_type type, td_domain domain,
                                      int64_t columns, td_value *value) {
    const int64_t count = tdc_count_items(view);
    const bool flat = view->ndim == 1;
    int64_t i = 0;
    while (i < count &&
           td_read_setting(domain, flat ? view->data + i * view->strides[0] : tdc_item_of(view, i),
                           type, columns, value))
        i++;
    return i;
}

bool tdc_read_items(tdc_frame *f, const tdc_view *view, td_domain domain, td_value *value) {
    const td_type type = view->type;
    td_value last = {0};
    const int64_t i = type == TD_FLOAT64
                          ? count_accepted(view, TD_FLOAT64, domain, f->columns, &last)
                      : type == TD_INT64 ? count_accepted(view, TD_INT64, domain, f->columns, &last)
                                         : count_accepted(view, type, domain, f->columns, &last);
    *value = last;
    return i == tdc_count_items(view) ||
           tdc_refuse(f, TDC_VALUE_ERROR, view->ndim ? "%s[%s] is %s; %s" : "%s%s is %s; %s",
                      view->name, tdc_say_index(view->ndim, view->shape, i).text,
                      tdc_say_number(td_load_double(tdc_item_of(view, i), type)).text,
                      tdc_way_out(domain));
}

static void *field_at(tdc_frame *f, size_t offset) {
    return (char *)&f->call + offset;
}

void tdc_set_scalar(tdc_frame *f, int setting, td_value value) {
    const tdc_setting *s = &tdc_settings[setting];
    f->named |= TD_FEATURE_BIT(s->feature);
    if (td_domain_is_integer(s->domain))
        ((td_integer *)field_at(f, s->offset))->value = value.integer;
    else
        ((td_real *)field_at(f, s->offset))->value = value.real;
}

/* The shape comes before the values, since a broadcast array may be vast. */
bool tdc_take_rows(tdc_frame *f, int setting, tdc_view *view) {
    const tdc_setting *s = &tdc_settings[setting];
    f->named |= TD_FEATURE_BIT(s->feature);
    tdc_view as_given;
    memcpy(&as_given, view, offsetof(tdc_view, shape));
    for (int axis = 0; axis < view->ndim; axis++) {
        as_given.shape[axis] = view->shape[axis];
        as_given.strides[axis] = view->strides[axis];
    }
    td_value value;
    return tdc_bind_per_row(f, view, field_at(f, s->rows_offset)) &&
           (view->device != TDC_HOST || tdc_read_items(f, &as_given, s->domain, &value));
}

bool tdc_take_advancing_step(tdc_frame *f, tdc_view *view) {
    if (view->type != TD_INT32 && view->type != TD_INT64)
        return tdc_refuse_type(f, view, TDC_STEPS_WANTED);
    if (f->input && f->rows && tdc_count_items(view) < f->rows / f->positions)
        return tdc_refuse(f, TDC_VALUE_ERROR,
                          "step has shape %s; advance=True needs an entry for each row, %s",
                          tdc_say_shape(view->ndim, view->shape).text,
                          tdc_say_shape(f->outer, f->input->shape).text);
    return tdc_take_rows(f, TD_SETTING_step, view);
}

/* For the settings that read the history, and XTC. */
static bool switches_on(const tdc_setting *s, double value) {
    return s->when == TD_ON_ABOVE ? value > s->initial : value != s->initial;
}

bool tdc_setting_is_on(tdc_frame *f, int setting) {
    const tdc_setting *s = &tdc_settings[setting];
    if (!(f->named & TD_FEATURE_BIT(s->feature)))
        return false;
    tdc_view *view = tdc_view_in(f, field_at(f, s->rows_offset));
    const void *field = field_at(f, s->offset);
    if (!view)
        return switches_on(s, td_domain_is_integer(s->domain)
                                  ? (double)((const td_integer *)field)->value
                                  : ((const td_real *)field)->value);
    for (int64_t i = tdc_count_items(view); i-- > 0;)
        if (view->device != TDC_HOST ||
            switches_on(s, td_load_float(tdc_item_of(view, i), view->type)))
            return true;
    view->slot->type = TD_NONE;
    view->slot = NULL;
    view->data = NULL;
    return false;
}

static bool refuse_without_history(tdc_frame *f, const char *name) {
    return tdc_refuse(f, TDC_VALUE_ERROR,
                      "%s is on, but history is None; pass the tokens so far, or [] for none",
                      name);
}

bool tdc_check_without_history(tdc_frame *f) {
    if (f->call.banned_sequences.count)
        return refuse_without_history(f, "banned_sequences");
    if (!f->input || !(f->named & TD_NEED_HISTORY))
        return true;
    for (int setting = 0; setting < TD_SETTING_COUNT; setting++) {
        const tdc_setting *s = &tdc_settings[setting];
        if (TD_FEATURE_BIT(s->feature) & TD_NEED_HISTORY && tdc_setting_is_on(f, setting))
            return refuse_without_history(f, s->name);
    }
    return true;
}

bool tdc_check_without_prompt_length(tdc_frame *f) {
    return !f->input || !tdc_setting_is_on(f, TD_SETTING_min_tokens) ||
           tdc_refuse(f, TDC_VALUE_ERROR,
                      "min_tokens is on, but prompt_length is None; pass where the prompt ends in "
                      "history, or 0 if it has none");
}
