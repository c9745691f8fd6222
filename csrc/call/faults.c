#include "call/faults.h"

#include <stdio.h>

#include "call/settings.h"
#include "core/base/items.h"
#include "core/base/portable.h"
#include "core/plan/sequences.h"
#include "core/plan/settings.h"

static const char *way_out_of_value(const tdc_frame *f, double value) {
    if (f->call.logits)
        return "logits cannot be NaN or +inf (to ban a token, use -inf)";
    if (value < 0)
        return "probabilities cannot be negative (for logits, call sample_logits or filter_logits)";
    return "probabilities must be finite in float32";
}

static const tdc_setting *setting_at(int32_t offset) {
    const tdc_setting *s = tdc_settings;
    while (s < tdc_settings + TD_SETTING_COUNT - 1 && s->offset != (size_t)offset)
        s++;
    return s;
}

#define CAUSE_BYTES 512

static int describe(char *text, const tdc_frame *f, const char *index, const td_fault *fault) {
    const char *name = f->input->name, *comma = f->lead ? ", " : "";
    bool edited = f->call.bias.type || f->call.bias_ids.type || f->call.history.type;
    tdc_phrase value = tdc_say_number(fault->value);
    switch (fault->cause) {
    case TD_CAUSE_DRAFT:
        if (fault->where < 0)
            return snprintf(text, CAUSE_BYTES,
                            "draft_probs[%s, :] is all 0; pass what the draft was drawn from",
                            index);
        return snprintf(text, CAUSE_BYTES,
                        "draft_probs[%s, %d] is %s; probabilities must be finite and not negative",
                        index, fault->where, value.text);
    case TD_CAUSE_VALUE:
        return snprintf(text, CAUSE_BYTES, "%s[%s%s%d] is %s%s; %s", name, index, comma,
                        fault->where, value.text, edited ? " after the edits" : "",
                        way_out_of_value(f, fault->value));
    case TD_CAUSE_EMPTY:
        return snprintf(text, CAUSE_BYTES, "%s[%s%s:] has no candidate; at least one token must %s",
                        name, index, comma,
                        f->call.logits ? "be allowed, with a logit above -inf"
                                       : "have a probability above 0");
    case TD_CAUSE_ID:
        return snprintf(text, CAUSE_BYTES,
                        "ids[%s%s%d] is %s; pass token ids from 0 to %s, or a "
                        "count that leaves the padding out",
                        index, comma, fault->where, value.text,
                        f->extras.torch.vocab_size ? "below the seed's vocab_size" : "2**31 - 1");
    case TD_CAUSE_LAST_STEP:
        return snprintf(
            text, CAUSE_BYTES,
            "step is %s, at the end of its type or range, and cannot advance; start a new seed",
            value.text);
    default:
        return snprintf(text, CAUSE_BYTES, "%s is %s; %s", setting_at(fault->where)->name,
                        value.text, tdc_way_out(setting_at(fault->where)->domain));
    }
}

static bool refuse_row(tdc_frame *f, int64_t row, const td_fault *fault) {
    const tdc_phrase index = tdc_say_index(f->lead, f->input->shape, row);
    char cause[CAUSE_BYTES];
    describe(cause, f, index.text, fault);
    return tdc_refuse(f, TDC_VALUE_ERROR, f->lead > 1 ? "bad row (%s): %s" : "bad row %s: %s",
                      f->lead ? index.text : "0", cause);
}

bool tdc_check_faults(tdc_frame *f, const td_fault *faults, int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (faults[i].cause != TD_CAUSE_NONE)
            return refuse_row(f, first + i, &faults[i]);
    return true;
}

static int64_t columns_in_use(const tdc_frame *f, const tdc_view *counts, int64_t row) {
    td_value count = {.integer = f->call.count.value};
    if (counts)
        td_read_setting(TD_COLUMNS, tdc_row_of(f, counts, row), counts->type, f->columns, &count);
    return TD_MIN(count.integer, f->columns);
}

static bool is_padding(const tdc_frame *f, const tdc_view *scored, int64_t row) {
    td_tail tokens = {tdc_row_of(f, scored, row), scored->strides[f->lead], scored->type,
                      (uint32_t)f->call.scored.length};
    return td_take_last(&tokens) == TD_PADDING;
}

bool tdc_check_ids(tdc_frame *f) {
    const tdc_view *ids = tdc_view_in(f, &f->call.ids);
    const tdc_view *counts = tdc_view_in(f, &f->call.count.rows);
    const int64_t limit = f->extras.torch.vocab_size ? f->extras.torch.vocab_size : TD_MAX_TOKENS;
    const tdc_view *skips = tdc_view_in(f, &f->call.skip.rows);
    const tdc_view *scored = tdc_view_in(f, &f->call.scored);
    if (!ids || (scored && scored->device != TDC_HOST) || ids->device != TDC_HOST ||
        (counts && counts->device != TDC_HOST) || (skips && skips->device != TDC_HOST) ||
        f->call.skip.value)
        return true;
    for (int64_t row = 0; row < f->rows; row++) {
        if (f->hooks->may_go_on && !f->hooks->may_go_on())
            return false;
        const char *first = tdc_row_of(f, ids, row);
        int64_t count =
            (skips && *tdc_row_of(f, skips, row)) || (scored && is_padding(f, scored, row))
                ? 0
                : columns_in_use(f, counts, row);
        for (int64_t column = 0; column < count; column++) {
            int64_t id = td_load_integer(first + column * ids->strides[f->lead], ids->type);
            if (id < 0 || id >= limit)
                return refuse_row(f, row, &(td_fault){TD_CAUSE_ID, (int32_t)column, (double)id});
        }
    }
    return true;
}
