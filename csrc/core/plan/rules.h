/* What a row's settings imply for its route, which the host asks too. */
#ifndef TD_CORE_PLAN_RULES_H
#define TD_CORE_PLAN_RULES_H

#include "core/plan/plan.h"

/* A greedy row ignores every filter. */
TD_HOST_DEVICE td_features td_in_effect(td_features features) {
    return features & TD_F(GREEDY) ? features & ~TD_FILTERS : features;
}

TD_HOST_DEVICE uint32_t td_flip_for(td_features features) {
    return features & TD_F(TRANSFORMERS_TIES) ? TD_HIGHEST_ID_FIRST : TD_LOWEST_ID_FIRST;
}

/* The temperature of the draw and of reported numbers. */
TD_HOST_DEVICE float td_temperature(const td_settings *settings) {
    return settings->temperature <= 0 ? 1 : settings->temperature;
}

TD_HOST_DEVICE float td_filter_temperature(td_features features, const td_settings *settings) {
    return features & TD_F(TEMPERATURE_LAST) ? 1 : td_temperature(settings);
}

/* Whether float32 masses can stand a temperature. */
TD_HOST_DEVICE bool td_is_moderate(float temperature) {
    return temperature >= 0x1p-60f && temperature <= 0x1p60f;
}

TD_HOST_DEVICE float td_mass_scale(td_features features, const td_settings *settings) {
    return (float)TD_LOG2_E / td_filter_temperature(features, settings);
}

/* Whether top-k leaves no more than the shortlist holds. */
TD_HOST_DEVICE bool td_is_shortlisted(const td_plan *plan, td_features features,
                                      const td_settings *settings) {
    return features & TD_F(GREEDY) ||
           (features & TD_F(TOP_K) && settings->top_k < settings->count &&
            settings->top_k <= plan->list_size);
}

/* Whether the summary should have masses, since a filter or a draft needs the row's total. */
TD_HOST_DEVICE bool td_is_weighed(const td_plan *plan, td_features features,
                                  const td_settings *settings) {
    const td_features by_total = TD_F(TYPICAL) | TD_F(EPSILON) | TD_F(ETA) | TD_F(XTC);
    const bool nucleus = features & TD_F(TOP_P) && settings->top_p > 0;
    const bool other =
        features & TD_F(DRAFT_PROBS) || (features & by_total && !(features & TD_F(SIGMA)));
    return !(features & (TD_F(GREEDY) | TD_F(EXACT))) &&
           (td_is_shortlisted(plan, features, settings) ? nucleus && features & TD_F(JOINT)
                                                        : nucleus || other) &&
           td_is_moderate(td_filter_temperature(features, settings));
}

/* Whether a call lists the best tokens, or counts those before some. */
TD_HOST_DEVICE bool td_reports_order(const td_plan *plan, td_features features) {
    return plan->top_ids.length || (features & TD_F(SCORE) && plan->rank.length);
}

/* Whether raw logprobs do so in a row that has edits. */
TD_HOST_DEVICE bool td_keeps_given_maxima(const td_plan *plan, td_features features) {
    return features & TD_F(RAW_LOGPROBS) && !td_serves(TD_AS_GIVEN, features) &&
           td_reports_order(plan, features);
}

/* How many ids the lists can ban in a row. */
TD_HOST_DEVICE uint32_t td_most_bans(const td_plan *plan) {
    return (uint32_t)plan->banned.length + plan->sequence_count +
           (plan->features & TD_F(MIN_TOKENS) ? (uint32_t)plan->stop_tokens.length : 0);
}

/* Fills in the facts that depend on a row's settings. A row that is refused or skipped has no
 * columns. */
TD_HOST_DEVICE void td_derive(const td_plan *plan, td_features features,
                              const td_settings *settings, td_facts *facts) {
    const uint32_t count = features & (TD_F(REFUSED) | TD_F(SKIP)) ? 0 : (uint32_t)settings->count;
    facts->features = features;
    facts->edits = features & ~(TD_AS_GIVEN | TD_PATCHES); /* patches count once they are built */
    if (!(features & (TD_F(BITMASK) | TD_PATCHES)))        /* which go by id */
        facts->edits &= ~TD_F(IDS);
    facts->count = count;
    facts->groups = count ? td_count_groups(plan->vocab_offset, count) : 0;
    facts->flip = features & TD_F(GREEDY) ? TD_LOWEST_ID_FIRST : td_flip_for(features);
    facts->weighed = td_is_weighed(plan, features, settings);
    facts->inverse_temperature = 1 / (double)td_filter_temperature(features, settings);
    facts->mass_scale = td_mass_scale(features, settings);
}

#endif
