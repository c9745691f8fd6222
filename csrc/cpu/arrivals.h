/* The groups' earliest arrivals. A vector instruction set defines td_wide, a td_ivec as
 * 64-bit lanes, and td_wide_product, which multiplies their low halves. */
#ifndef TD_CPU_ARRIVALS_H
#define TD_CPU_ARRIVALS_H

#include "core/base/philox.h"
#include "core/row/noise.h"
#include "core/row/team.h"
#include "core/summary/summary.h"

#if TD_LANES > 1
#define TD_CHAINS 4 /* independent vectors that hide the multiplier's latency on Zen 3 */
#define TD_EACH_CHAIN(i) TD_UNROLL for (int i = 0; i < TD_CHAINS; i++)

/* td_time_groups in whole vectors. Compilers spend most of that loop on packing and
 * unpacking products, so here each word of Philox stays in the low half of a td_wide's lane. */
TD_NOINLINE void td_time_row(const td_row *row, uint32_t draw) {
    static const uint32_t lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const td_noise noise = td_race_noise(row, draw);
    const td_wide zero = {0};
    td_wide keys[10][2];
    for (uint32_t round = 0; round < 10; round++) {
        keys[round][0] = zero + ((uint32_t)noise.seed + round * 0x9E3779B9);
        keys[round][1] = zero + ((uint32_t)(noise.seed >> 32) + round * 0xBB67AE85);
    }
    td_ivec index;
    memcpy(&index, lanes, sizeof index);
    index += row->first_id / TD_GROUP;
    float *to = row->scratch.bound;
    for (const float *end = to + row->groups; to < end;) {
        td_wide r0[TD_CHAINS], r1[TD_CHAINS], r2[TD_CHAINS], r3[TD_CHAINS];
        TD_EACH_CHAIN(i) {
            r0[i] = (td_wide)(index + (uint32_t)(i / 2 * TD_LANES)) >> i % 2 * 32;
            r1[i] = zero + noise.stream;
            r2[i] = zero + noise.step;
            r3[i] = zero + noise.lane;
        }
        TD_UNROLL
        for (int round = 0; round < 10; round++) {
            TD_EACH_CHAIN(i) {
                td_wide a = td_wide_product(r0[i], 0xD2511F53);
                td_wide b = td_wide_product(r2[i], 0xCD9E8D57);
                r0[i] = b >> 32 ^ (r1[i] ^ keys[round][0]);
                r2[i] = a >> 32 ^ (r3[i] ^ keys[round][1]);
                r1[i] = b;
                r3[i] = a;
            }
        }
        TD_UNROLL
        for (int i = 0; i < TD_CHAINS; i += 2, to += TD_LANES, index += TD_LANES) {
            td_ivec words = (td_ivec)((r0[i] & UINT32_MAX) | r0[i + 1] << 32);
            td_vec_store(to, (td_vec_from_ints(words >> 1) + 0x1p-22f) * (0x1p-31f / TD_GROUP));
        }
    }
}
#else
TD_NOINLINE void td_time_row(const td_row *row, uint32_t draw) {
    td_time_groups(row, draw);
}
#endif

#endif
