/* Runs a grid on the host, a cluster at a time.
 *
 * Each warp runs as far as it can before the next one starts, in rising or in falling order. That
 * is the widest skew that a GPU may show, so a missing barrier tends to give a wrong result. A
 * barrier that some thread never reaches stops the process. */
#include "grid.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include <thread>
#include <vector>

enum { MOST_BLOCKS = 16, MOST_THREADS = 1024, STACK = 32 << 10, NEAR = 228 << 10 };

__thread td_index threadIdx, blockIdx;
__thread __align__(16) char td_near[NEAR];
td_index blockDim, gridDim;
uint32_t emulated_cluster_size;

/* Saves x86-64's preserved registers on one stack, and resumes another. */
extern "C" void emulated_switch(void **from, void *to);
asm(".text; emulated_switch: push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
    "mov %rsp, (%rdi); mov %rsi, %rsp;"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");

namespace {

struct barrier {
    uint32_t arrived, round;
};

struct fiber {
    void *stack;
    const barrier *awaits;
    uint32_t round;
    bool ended;
};

struct warp {
    barrier barriers[9]; /* for each four lanes, and for all */
    uint64_t values[2][2][32];
};

struct block {
    fiber fibers[MOST_THREADS];
    warp warps[MOST_THREADS / 32];
    barrier all;
    int counts[2];
    void *scheduler;
    const char *near;
    char stacks[MOST_THREADS][STACK];
} blocks[MOST_BLOCKS];

__thread block *me;
const std::function<void()> *kernel;
pthread_barrier_t cluster;
bool falling;

/* False for the last to arrive, which goes on before the others. */
bool wait(barrier *at, uint32_t all) {
    if (++at->arrived == all) {
        *at = {0, at->round + 1};
        return false;
    }
    fiber *self = &me->fibers[threadIdx.x];
    self->awaits = at;
    self->round = at->round;
    emulated_switch(&self->stack, me->scheduler);
    return true;
}

void start() {
    (*kernel)();
    me->fibers[threadIdx.x].ended = true;
    emulated_switch(&me->fibers[threadIdx.x].stack, me->scheduler);
}

/* Whether any lane could run. */
bool run_lanes(uint32_t first, uint32_t *ended) {
    bool ran = false;
    for (uint32_t lane = 0; lane < 32; lane++) {
        threadIdx.x = first + (falling ? 31 - lane : lane);
        fiber *each = &me->fibers[threadIdx.x];
        if (each->ended || (each->awaits && each->awaits->round == each->round))
            continue;
        each->awaits = NULL;
        emulated_switch(&me->scheduler, each->stack);
        *ended += each->ended;
        ran = true;
    }
    return ran;
}

void run_block(size_t near_bytes) {
    memset(td_near, 0xcd, near_bytes + 64);
    memset(me->warps, 0, sizeof me->warps);
    me->all = {0, 0};
    me->counts[0] = me->counts[1] = 0;
    for (uint32_t i = 0; i < blockDim.x; i++) {
        void **top = (void **)((uintptr_t)(me->stacks[i] + STACK - i % 32 * 64) & -16);
        top[-2] = (void *)start;
        me->fibers[i] = {top - 8, NULL, 0, false};
    }
    for (uint32_t ended = 0; ended < blockDim.x;) {
        bool ran = false;
        for (uint32_t i = 0; i < blockDim.x; i += 32) {
            while (run_lanes(falling ? blockDim.x - 32 - i : i, &ended))
                ran = true;
        }
        if (!ran) {
            fprintf(stderr, "block %u waits for a thread that does not come\n", blockIdx.x);
            abort();
        }
    }
    if (td_near[near_bytes] != '\xcd' ||
        memcmp(td_near + near_bytes, td_near + near_bytes + 1, 63)) {
        fprintf(stderr, "block %u wrote past its shared memory\n", blockIdx.x);
        abort();
    }
    memset(td_near, 0xdd, near_bytes); /* for a block that reads it too late */
}

} // namespace

int emulated_block_count(bool mine) {
    const uint32_t round = me->all.round % 2;
    me->counts[round] = (me->all.arrived ? me->counts[round] : 0) + mine;
    wait(&me->all, blockDim.x);
    return me->counts[round];
}

void emulated_cluster_sync(void) {
    if (!wait(&me->all, blockDim.x))
        pthread_barrier_wait(&cluster);
}

const uint64_t *emulated_lanes(uint32_t lanes, uint64_t mine) {
    warp *ours = &me->warps[threadIdx.x / 32];
    const bool whole = lanes == ~0u;
    barrier *at = &ours->barriers[whole ? 8 : threadIdx.x % 32 / 4];
    uint64_t *values = ours->values[whole][at->round % 2];
    values[threadIdx.x % 32] = mine;
    wait(at, __builtin_popcount(lanes));
    return values;
}

const void *emulated_in_block(const void *mine, uint32_t block) {
    return (const char *)mine - td_near + blocks[block].near;
}

void emulate_grid(uint32_t count, uint32_t cluster_size, uint32_t threads, size_t near_bytes,
                  const std::function<void()> &body) {
    kernel = &body;
    gridDim.x = count;
    blockDim.x = threads;
    emulated_cluster_size = cluster_size;
    falling = !falling;
    pthread_barrier_init(&cluster, NULL, cluster_size);
    auto run = [=](uint32_t place) {
        me = &blocks[place];
        me->near = td_near;
        for (blockIdx.x = place; blockIdx.x < count; blockIdx.x += cluster_size) {
            pthread_barrier_wait(&cluster);
            run_block(near_bytes);
        }
    };
    std::vector<std::thread> others;
    for (uint32_t place = 1; place < cluster_size; place++)
        others.emplace_back(run, place);
    run(0);
    for (std::thread &other : others)
        other.join();
    pthread_barrier_destroy(&cluster);
}
