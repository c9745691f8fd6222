/* The contract's random numbers: Philox4x32-10, and the arrival times made from it. */
#ifndef TD_CORE_BASE_PHILOX_H
#define TD_CORE_BASE_PHILOX_H

#include "core/base/portable.h"

/* The kinds of the counter. A race takes two: that of its groups, and the next for its tokens. */
enum { TD_KIND_RACE = 0, TD_KIND_DRAFT = 2, TD_KIND_DRAFT_RACE = 3, TD_KIND_XTC = 5 };

typedef struct td_words {
    uint32_t r0, r1, r2, r3;
} td_words;

/* All of a draw's key and counter but the index. */
typedef struct td_noise {
    uint64_t seed;
    uint32_t stream; /* 256 * draw + the kind of the groups' words; the tokens' is one more */
    uint32_t step, lane;
} td_noise;

TD_HOST_DEVICE td_words td_philox(uint64_t seed, td_words counter) {
    uint32_t low = (uint32_t)seed, high = (uint32_t)(seed >> 32);
    TD_UNROLL
    for (int round = 0; round < 10; round++) {
        uint64_t a = (uint64_t)0xD2511F53 * counter.r0, b = (uint64_t)0xCD9E8D57 * counter.r2;
        counter.r0 = (uint32_t)(b >> 32) ^ counter.r1 ^ low;
        counter.r1 = (uint32_t)b;
        counter.r2 = (uint32_t)(a >> 32) ^ counter.r3 ^ high;
        counter.r3 = (uint32_t)a;
        low += 0x9E3779B9;
        high += 0xBB67AE85;
    }
    return counter;
}

TD_HOST_DEVICE td_words td_noise_words(td_noise noise, uint32_t index, uint32_t kind) {
    td_words counter = {index, noise.stream + kind, noise.step, noise.lane};
    return td_philox(noise.seed, counter);
}

/* u, strictly between 0 and 1. Every step is exact. */
TD_HOST_DEVICE double td_uniform(td_words words) {
    uint64_t mantissa = (uint64_t)words.r0 << 20 | words.r1 >> 12;
    return td_bits_double(UINT64_C(0x3ff) << 52 | mantissa) - (1 - 0x1p-53);
}

/* A group's first arrival, as its u, and who arrives then. */
typedef struct td_first {
    double u;
    uint32_t leader;
} td_first;

TD_HOST_DEVICE td_first td_group_first(td_noise noise, uint32_t group) {
    td_words words = td_noise_words(noise, group, 0);
    td_first first = {td_uniform(words), words.r2 % TD_GROUP};
    return first;
}

/* The u of a token's wait after its group's first arrival: 0 for the leader. */
TD_HOST_DEVICE double td_token_wait(td_noise noise, td_first first, uint32_t id) {
    double u = td_uniform(td_noise_words(noise, id, 1));
    return id % TD_GROUP == first.leader ? 0 : u;
}

TD_HOST_DEVICE double td_exponential(double u) {
    return -log1p(-u);
}

/* From the exponentials of the group's first arrival and of the token's wait. */
TD_HOST_DEVICE double td_arrival(double first, double wait) {
    return first / TD_GROUP + wait;
}

/* Since E >= u, td_arrival of the two u is the earliest that a token can arrive, which spares the
 * logarithms of sure losers. This is the same for a whole group, from one word, and in float32: it
 * may be 2^-23 too large. */
TD_HOST_DEVICE float td_earliest_of(td_words group) {
    return ((float)(int32_t)(group.r0 >> 1) + 0x1p-22f) * (0x1p-31f / TD_GROUP);
}

TD_HOST_DEVICE float td_earliest_in_group(td_noise noise, uint32_t group) {
    return td_earliest_of(td_noise_words(noise, group, 0));
}

#endif
