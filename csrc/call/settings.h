/* The numeric settings, each by its number in TD_SETTINGS: a scalar, or one value for each row.
 * Whatever is on the host is checked here; the kernels check what is on a device. */
#ifndef TD_CALL_SETTINGS_H
#define TD_CALL_SETTINGS_H

#include "call/frame.h"
#include "core/plan/features.h"
#include "core/plan/settings.h"

typedef struct tdc_setting {
    const char *name;
    td_domain domain;
    td_switch when;
    td_feature feature;
    double initial;
    size_t offset, rows_offset; /* in td_call */
} tdc_setting;

extern const tdc_setting tdc_settings[TD_SETTING_COUNT];

/* As in "pass a number". */
const char *tdc_way_out(td_domain domain);

bool tdc_suits(td_domain domain, td_type type);
bool tdc_check_type(tdc_frame *f, const tdc_view *view, td_domain domain);

/* Checks every item of a view on the host, and leaves the last in *value. */
bool tdc_read_items(tdc_frame *f, const tdc_view *view, td_domain domain, td_value *value);

/* For a value that td_read_setting has accepted. */
void tdc_set_scalar(tdc_frame *f, int setting, td_value value);

/* For a view of a type that suits. */
bool tdc_take_rows(tdc_frame *f, int setting, tdc_view *view);

#define TDC_STEPS_WANTED "an int32 or int64 array, for advance=True"
bool tdc_take_advancing_step(tdc_frame *f, tdc_view *view);

/* Whether a setting that is a switch may be on in some row. If not, it becomes a scalar. */
bool tdc_setting_is_on(tdc_frame *f, int setting);

/* For a call that has no history: no edit that reads one may be on. */
bool tdc_check_without_history(tdc_frame *f);
bool tdc_check_without_prompt_length(tdc_frame *f);

#endif
