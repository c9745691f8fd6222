/* What a row's settings imply for its route, which the host asks too. */
#ifndef TD_CORE_PLAN_RULES_H
#define TD_CORE_PLAN_RULES_H

#include "core/base/rank.h"
#include "core/plan/plan.h"

TD_HOST_DEVICE uint32_t td_flip_for(uint8_t ties) {
    return ties == TD_TIES_TRANSFORMERS ? TD_HIGHEST_ID_FIRST : TD_LOWEST_ID_FIRST;
}

TD_HOST_DEVICE bool td_is_greedy(const td_settings *settings) {
    return settings->temperature <= 0;
}

/* The temperature of the draw and of reported numbers. */
TD_HOST_DEVICE float td_temperature(const td_settings *settings) {
    return td_is_greedy(settings) ? 1 : settings->temperature;
}

TD_HOST_DEVICE float td_filter_temperature(const td_plan *plan, const td_settings *settings) {
    return plan->order == TD_TEMPERATURE_LAST ? 1 : td_temperature(settings);
}

TD_HOST_DEVICE float td_mass_scale(const td_plan *plan, const td_settings *settings) {
    return (float)TD_LOG2_E / td_filter_temperature(plan, settings);
}

/* Whether top-k leaves no more than the shortlist holds. */
TD_HOST_DEVICE bool td_is_shortlisted(const td_plan *plan, const td_settings *settings) {
    return td_is_greedy(settings) || (settings->top_k > 0 && settings->top_k < settings->count &&
                                      settings->top_k <= plan->list_size);
}

/* Whether a filter or a draft needs the row's total, at a temperature that float32 masses can
 * stand. */
TD_HOST_DEVICE bool td_is_weighed(const td_plan *plan, const td_settings *settings) {
    const float temperature = td_filter_temperature(plan, settings);
    const bool nucleus = settings->top_p > 0 && settings->top_p < 1;
    const bool other =
        plan->verify == TD_BY_CHANCE ||
        (plan->research && settings->top_n_sigma <= 0 && td_research_is_on(settings));
    return !td_is_greedy(settings) &&
           (td_is_shortlisted(plan, settings) ? nucleus && plan->order == TD_JOINT
                                              : nucleus || other) &&
           !(plan->routes & TD_ROUTE_EXACT) && temperature >= 0x1p-60f && temperature <= 0x1p60f;
}

#endif
