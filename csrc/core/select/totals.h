/* Totals of the kept set: the choice between exact and rough ones. */
#ifndef TD_CORE_SELECT_TOTALS_H
#define TD_CORE_SELECT_TOTALS_H

#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/select/rough_totals.h"
#include "core/select/survey.h"
#include "core/select/within.h"

/* Exact if asked for, and if the set is listed. `masses_serve`: the summary's are at this scale's
 * temperature. */
TD_NOINLINE double td_mass_of(td_row *row, td_kept kept, td_scale scale, bool exact,
                              bool masses_serve) {
    if (td_is_listed(kept) && kept.listed > 0) {
        td_sum_weights(row, scale, kept.listed);
        return td_sums(row)[kept.listed - 1];
    }
    if (td_is_totalled(row, kept, scale))
        return row->cut_totals.mass;
    if (exact)
        return td_exact_totals(row, kept.range, scale, TD_MASSES).mass;
    const double mass = masses_serve && row->weighed && td_covers_row(row, kept.range)
                            ? td_estimate_above(row, scale, kept.max).total
                            : INFINITY;
    return mass <= DBL_MAX ? mass : td_rough_mass(row, kept.range, scale);
}

/* The same at the filters' temperature, with the moment. */
TD_NOINLINE td_totals td_mass_and_moment(td_row *row, td_kept kept, td_scale scale, bool exact) {
    if (exact && !td_is_listed(kept))
        return td_exact_totals(row, kept.range, scale, TD_MOMENTS);
    return td_kept_totals(row, kept, scale);
}

/* The mean of ln w under the kept distribution, which is ln Z - H. */
TD_INLINE double td_centre(td_totals totals) {
    return totals.moment / totals.mass;
}

/* The most by which a rough centre errs. */
TD_INLINE double td_centre_margin(double centre) {
    return TD_ROUGH * (1 - 2 * centre);
}

#endif
