/* The rows with NEON, which every 64-bit Arm processor has. */
#include "cpu/isa.h"

#ifdef __aarch64__
#include <arm_neon.h>

#define TD_LANES 4
typedef float32x4_t td_vec;
typedef uint32x4_t td_ivec;

TD_INLINE td_vec td_vec_splat(float x) {
    return vdupq_n_f32(x);
}

TD_INLINE td_vec td_vec_load(const float *from) {
    return vld1q_f32(from);
}

TD_INLINE void td_vec_store(float *to, td_vec x) {
    vst1q_f32(to, x);
}

TD_INLINE td_vec td_vec_fma(td_vec a, td_vec b, td_vec c) {
    return vfmaq_f32(c, a, b);
}

/* These two prefer a number to NaN, as the GPU's do. */
TD_INLINE td_vec td_vec_max(td_vec a, td_vec b) {
    return vmaxnmq_f32(a, b);
}

TD_INLINE td_vec td_vec_min(td_vec a, td_vec b) {
    return vminnmq_f32(a, b);
}

TD_INLINE uint32_t td_vec_reach(td_vec x, td_vec floor) {
    return vaddvq_u32(vcgeq_f32(x, floor) & (td_ivec){1, 2, 4, 8});
}

TD_INLINE td_vec td_vec_if_reach(td_vec x, td_vec floor, td_vec then) {
    return (td_vec)(vcgeq_f32(x, floor) & (td_ivec)then);
}

TD_INLINE td_vec td_vec_keep(uint32_t word, int first, td_vec x, td_vec blank) {
    return vbslq_f32(vtstq_u32(vdupq_n_u32(word), (td_ivec){1, 2, 4, 8} << first), x, blank);
}

TD_INLINE uint32_t td_lane_bits(td_ivec lanes) {
    return vaddvq_u32(lanes & (td_ivec){1, 2, 4, 8});
}

TD_INLINE td_vec td_vec_pack(td_vec x, uint32_t bits) {
    static const uint32_t orders[] = {
        0x0, 0x0,   0x1,   0x100,   0x2,   0x200,   0x201,   0x20100,
        0x3, 0x300, 0x301, 0x30100, 0x302, 0x30200, 0x30201, 0x3020100}; /* a byte for each lane */
    const td_ivec lanes = vdupq_n_u32(orders[bits]) >> (td_ivec){0, 8, 16, 24} & 3;
    return (td_vec)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)(lanes * 0x04040404 + 0x03020100));
}

TD_INLINE float td_vec_fold_max(td_vec x) {
    return vmaxnmvq_f32(x);
}

TD_INLINE float td_vec_fold_sum(td_vec x) {
    return vaddvq_f32(x);
}

TD_INLINE td_ivec td_vec_bits(td_vec x) {
    return (td_ivec)x;
}

TD_INLINE td_vec td_bits_vec(td_ivec bits) {
    return (td_vec)bits;
}

TD_INLINE td_vec td_vec_from_ints(td_ivec n) {
    return vcvtq_f32_s32((int32x4_t)n);
}

TD_INLINE td_vec td_vec_widen_float16(const uint16_t *from) {
    return vcvt_f32_f16((float16x4_t)vld1_u16(from));
}

TD_INLINE td_vec td_vec_widen_bfloat16(const uint16_t *from) {
    return (td_vec)vshll_n_u16(vld1_u16(from), 16);
}

/* NaN in each lane that has held one: unlike td_vec_max, vmaxq_f32 passes it on. */
typedef float32x4_t td_marks;

TD_INLINE td_marks td_no_marks(void) {
    return vdupq_n_f32(0);
}

TD_INLINE td_marks td_mark_nan(td_marks marks, td_vec a, td_vec b) {
    return vmaxq_f32(marks, vmaxq_f32(a, b));
}

TD_INLINE bool td_any_mark(td_marks marks) {
    return isnan(vmaxvq_f32(marks));
}

TD_INLINE td_ivec td_ivec_max(td_ivec a, td_ivec b) {
    return vmaxq_u32(a, b);
}

TD_INLINE uint32_t td_ivec_fold_max(td_ivec n) {
    return vmaxvq_u32(n);
}

typedef uint64x2_t td_wide;

TD_INLINE td_wide td_wide_product(td_wide a, uint32_t b) {
    return vmull_n_u32(vmovn_u64(a), b);
}

#include "cpu/rows.h"

bool td_run_rows_neon(const td_plan *plan, char *workspace, uint32_t start, uint32_t end) {
    return td_run_each(plan, workspace, start, end);
}
#endif
