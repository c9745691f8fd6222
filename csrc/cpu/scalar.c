/* The rows in plain C, for any processor. */
#include "cpu/isa.h"

#include "core/row/lanes.h"

typedef uint32_t td_ivec;

TD_INLINE td_ivec td_vec_bits(td_vec x) {
    return td_float_bits(x);
}

TD_INLINE td_vec td_bits_vec(td_ivec bits) {
    return td_bits_float(bits);
}

TD_INLINE td_vec td_vec_from_ints(td_ivec n) {
    return (float)(int32_t)n;
}

TD_INLINE td_vec td_vec_widen_float16(const uint16_t *from) {
    return td_widen_float16(*from);
}

TD_INLINE td_vec td_vec_widen_bfloat16(const uint16_t *from) {
    return td_bits_float((uint32_t)*from << 16);
}

/* A bit for each lane of all ones; the others are 0. */
TD_INLINE uint32_t td_lane_bits(td_ivec lanes) {
    return lanes & 1;
}

/* The lanes whose bit is set, moved to the front. */
TD_INLINE td_vec td_vec_pack(td_vec x, uint32_t bits) {
    (void)bits;
    return x;
}

/* Whether a NaN was seen. */
typedef bool td_marks;

TD_INLINE td_marks td_no_marks(void) {
    return false;
}

TD_INLINE td_marks td_mark_nan(td_marks marks, td_vec a, td_vec b) {
    return marks | isunordered(a, b);
}

TD_INLINE bool td_any_mark(td_marks marks) {
    return marks;
}

TD_INLINE td_ivec td_ivec_max(td_ivec a, td_ivec b) {
    return TD_MAX(a, b);
}

TD_INLINE uint32_t td_ivec_fold_max(td_ivec n) {
    return n;
}

#include "cpu/rows.h"

bool td_run_rows_scalar(const td_plan *plan, char *workspace, uint32_t start, uint32_t end) {
    return td_run_each(plan, workspace, start, end);
}
