#ifndef TD_EMULATOR_GRID_H
#define TD_EMULATOR_GRID_H

#include <functional>

#include "cuda.h"

/* Runs `body` as each thread of `count` blocks. One grid runs at a time. */
void emulate_grid(uint32_t count, uint32_t cluster_size, uint32_t threads, size_t near_bytes,
                  const std::function<void()> &body);

#endif
