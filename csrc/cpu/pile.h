/* A pile: values in no order, each with a measure, and the search for where their running measure
 * reaches a target. Sums are float32, so what it finds is a guess. */
#ifndef TD_CPU_PILE_H
#define TD_CPU_PILE_H

#include "core/row/span.h"
#include "core/row/team.h"
#include "cpu/heights.h"
#include "cpu/isa.h"
#include "cpu/runs.h"
#include "cpu/team.h"
#include "cpu/vectors.h"

typedef struct td_pile {
    float *values, *measures;
    uint32_t n, room; /* n goes on counting when there is no room */
} td_pile;

TD_INLINE td_pile td_empty_pile(const td_row *row) {
    const size_t places = td_pile_places(row->plan);
    float *room = (float *)td_room(row);
    return (td_pile){room, room + places, 0, places ? (uint32_t)places - 2 * TD_SPAN : 0};
}

/* Where a span's values go. */
TD_INLINE float *td_top_of(const td_pile *pile) {
    return pile->values + TD_MIN(pile->n, pile->room);
}

/* Writes the values that reach `least`, but for the lanes that are `above`. Returns their end. */
TD_INLINE float *td_pile_vector(float *to, td_vec x, td_vec least, td_ivec above) {
    const uint32_t bits = td_lane_bits(td_lanes_reaching(x, least) & ~above);
    td_vec_store(to, td_vec_pack(x, bits));
    return to + td_count_ones(bits);
}

/* Adds the values of whole spans from `least` to just below `ceiling`. Returns how many reach that.
 */
TD_NOINLINE uint32_t td_pile_up(td_pile *restrict pile, const float *values, size_t n, float least,
                                float ceiling) {
    const td_vec low = td_vec_splat(least), high = td_vec_splat(ceiling);
    td_ivec above = td_ivec_splat(0);
    for (const float *span = values; span < values + n; span += TD_SPAN) {
        float *const start = td_top_of(pile), *to = start;
        td_expect_next_run(span, TD_SPAN);
        TD_EACH_VEC (j) {
            const td_vec x = td_vec_load(span + j);
            const td_ivec higher = td_lanes_reaching(x, high);
            above -= higher;
            to = td_pile_vector(to, x, low, higher);
        }
        pile->n += (uint32_t)(to - start);
    }
    return td_ivec_fold_sum(above);
}

/* The same with the values from `upper` up as well. */
TD_NOINLINE void td_pile_up_outside(td_pile *restrict pile, const float *values, size_t n,
                                    float least, float ceiling, float upper) {
    for (const float *span = values; span < values + n; span += TD_SPAN) {
        float *const start = td_top_of(pile), *to = start;
        td_expect_next_run(span, TD_SPAN);
        TD_EACH_VEC (j) {
            const td_vec x = td_vec_load(span + j);
            to = td_pile_vector(to, x, td_vec_splat(least),
                                td_lanes_reaching(x, td_vec_splat(ceiling)) &
                                    ~td_lanes_reaching(x, td_vec_splat(upper)));
        }
        pile->n += (uint32_t)(to - start);
    }
}

/* Before a pile that fits is read in spans. */
TD_INLINE void td_pad_pile(const td_pile *pile) {
    TD_EACH_VEC (j) {
        td_vec_store(pile->values + pile->n + j, td_vec_splat(-INFINITY));
        td_vec_store(pile->measures + pile->n + j, td_vec_splat(0));
    }
}

TD_INLINE uint32_t td_count_piled(const td_pile *pile, uint32_t start, uint32_t end, float floor) {
    td_ivec counts = td_ivec_splat(0);
    for (size_t i = start; i < end; i += TD_LANES)
        counts -= td_lanes_reaching(td_vec_load(pile->values + i), td_vec_splat(floor));
    return td_ivec_fold_sum(counts);
}

/* The pile's values from `least` to `most`, both of which it has, with the measure above them and
 * that down to their end. */
typedef struct td_layer {
    float least, most, above, through;
} td_layer;

/* The least value that reaches the pivot, the most that does not, and the measure between the two
 * and above, which is one. */
TD_NOINLINE td_layer td_probe(const td_pile *pile, float pivot) {
    const td_vec at = td_vec_splat(pivot);
    td_vec sums[2], least[2], most[2];
    for (int v = 0; v < 2; v++) {
        sums[v] = td_vec_splat(0);
        least[v] = td_vec_splat(INFINITY);
        most[v] = td_vec_splat(-INFINITY);
    }
    for (size_t i = 0; i < pile->n; i += 2 * TD_LANES) {
        TD_UNROLL
        for (size_t v = 0; v < 2; v++) {
            const td_vec x = td_vec_load(pile->values + i + v * TD_LANES);
            const td_ivec reaches = td_lanes_reaching(x, at);
            sums[v] += td_vec_if_reach(x, at, td_vec_load(pile->measures + i + v * TD_LANES));
            /* All ones are NaN, which a maximum or a minimum passes over as its first argument. */
            least[v] = td_vec_min(td_bits_vec(td_vec_bits(x) | ~reaches), least[v]);
            most[v] = td_vec_max(td_bits_vec(td_vec_bits(x) | reaches), most[v]);
        }
    }
    const float measure = td_vec_fold_sum(sums[0] + sums[1]);
    return (td_layer){td_vec_fold_min(td_vec_min(least[0], least[1])),
                      td_vec_fold_max(td_vec_max(most[0], most[1])), measure, measure};
}

/* Of a pile that is not empty, and whose values are at most `most`. */
TD_INLINE td_layer td_whole_pile(const td_pile *pile, float most) {
    const td_layer all = td_probe(pile, -FLT_MAX);
    return (td_layer){all.least, most, 0, all.through};
}

/* Narrows a layer around a target, to one value or to a measure of at most `enough`. It follows
 * secants while they do well, and else halves. */
TD_NOINLINE td_layer td_close_in(const td_pile *pile, bool logits, td_layer layer, float target,
                                 float enough) {
    bool halves = false;
    for (int tries = 0; tries < 64 && layer.least < layer.most; tries++) {
        const float width = layer.through - layer.above;
        if (width <= enough && enough > 0)
            break;
        const double part =
            halves || !(width > 0) ? 0.5 : TD_MIN(TD_MAX((target - layer.above) / width, 0), 1);
        const double least = td_height(logits, layer.least), most = td_height(logits, layer.most);
        const float aim = td_value_at_height(logits, (float)(most - (most - least) * part));
        const td_layer probed =
            td_probe(pile, TD_MAX(TD_MIN(aim, layer.most), td_next_value(layer.least)));
        if (probed.above >= target) {
            layer.least = probed.least;
            layer.through = probed.through;
        } else {
            layer.most = probed.most;
            layer.above = probed.above;
        }
        halves = !halves && layer.through - layer.above > width / 2;
    }
    return layer;
}

#define TD_SMALL_PILE 768

/* The values of the same, down to one. A few probes leave so few that the rest can run on a copy of
 * those. */
TD_INLINE td_layer td_find_in_pile(const td_pile *pile, bool logits, td_layer layer, float target) {
    if (pile->n <= 2 * TD_SMALL_PILE)
        return td_close_in(pile, logits, layer, target, 0);
    layer = td_close_in(pile, logits, layer, target,
                        layer.through * (0.5f * TD_SMALL_PILE) / (float)pile->n);
    float values[TD_SMALL_PILE + 2 * TD_SPAN], measures[TD_SMALL_PILE + 2 * TD_SPAN];
    td_pile small = {values, measures, 0, TD_SMALL_PILE};
    const td_vec least = td_vec_splat(layer.least),
                 ceiling = td_vec_splat(td_next_value(layer.most));
    for (size_t i = 0; i < pile->n && small.n <= small.room; i += TD_LANES) {
        const td_vec x = td_vec_load(pile->values + i);
        const uint32_t bits =
            td_lane_bits(td_lanes_reaching(x, least) & ~td_lanes_reaching(x, ceiling));
        td_vec_store(values + small.n, td_vec_pack(x, bits));
        td_vec_store(measures + small.n, td_vec_pack(td_vec_load(pile->measures + i), bits));
        small.n += td_count_ones(bits);
    }
    if (small.n > small.room)
        return td_close_in(pile, logits, layer, target, 0);
    td_pad_pile(&small);
    return td_close_in(&small, logits,
                       (td_layer){layer.least, layer.most, 0, layer.through - layer.above},
                       target - layer.above, 0);
}

#endif
