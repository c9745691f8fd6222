/* What the core needs to know of the CPU: see core/row/team.h. An instruction set's file adds
 * TD_LANES and td_vec. */
#ifndef TD_CPU_TRAITS_H
#define TD_CPU_TRAITS_H

#include "core/plan/features.h"

#define TD_SERVED TD_EVERYTHING
#define TD_SOLO 1
#define TD_PARTS 1
#define TD_SPAN_IN_REGISTERS 0
#define TD_GUESSES_NUCLEUS 1
#define TD_DRAWS_ROUGHLY 0

#define td_member() 0u
#define td_members() 1u
#define td_team() 0u
#define td_teams() 1u

typedef uint64_t td_bits;
typedef char td_reader; /* the processor fetches ahead by itself */

#endif
