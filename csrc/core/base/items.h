/* Reading and writing one item of any type, at any alignment. */
#ifndef TD_CORE_BASE_ITEMS_H
#define TD_CORE_BASE_ITEMS_H

#include "core/base/portable.h"

TD_HOST_DEVICE bool td_is_float(td_type type) {
    return type >= TD_FLOAT16 && type <= TD_FLOAT64;
}

TD_HOST_DEVICE bool td_is_integer(td_type type) {
    return type >= TD_INT8 && type <= TD_UINT64;
}

TD_HOST_DEVICE bool td_is_signed(td_type type) {
    return type == TD_INT8 || type == TD_INT16 || type == TD_INT32 || type == TD_INT64;
}

TD_HOST_DEVICE int td_type_size(td_type type) {
    /* A hex digit for each type, TD_NONE's last: unlike a table, it needs no device memory. */
    return (int)(UINT64_C(0x84228844221110) >> (4 * type) & 15);
}

/* A GPU faults on a misaligned access, so there it goes by bytes, but in a kernel that is never
 * given such items. */
#ifdef TD_ALIGNED_ITEMS
#define TD_IS_MISALIGNED(item, size) false
#else
#define TD_IS_MISALIGNED(item, size) ((uintptr_t)(item) & ((size) - 1))
#endif

TD_HOST_DEVICE uint64_t td_load_bytewise(const char *item, int size) {
    uint64_t bits = 0;
    TD_ROLLED
    for (int i = 0; i < size; i++)
        bits |= (uint64_t)(uint8_t)item[i] << 8 * i;
    return bits;
}

/* The item's bytes, zero-extended. */
TD_HOST_DEVICE uint64_t td_load_bits(const char *item, int size) {
#ifdef __CUDACC__
    if (TD_IS_MISALIGNED(item, size))
        return td_load_bytewise(item, size);
#define TD_LOAD_AS(type) return *(const type *)item
#else
#define TD_LOAD_AS(type)                  \
    do {                                  \
        type bits;                        \
        memcpy(&bits, item, sizeof bits); \
        return bits;                      \
    } while (0)
#endif
    if (size == 4)
        TD_LOAD_AS(uint32_t);
    if (size == 8)
        TD_LOAD_AS(uint64_t);
    if (size == 2)
        TD_LOAD_AS(uint16_t);
    return (uint8_t)*item;
#undef TD_LOAD_AS
}

/* Eight items of one byte, which no kernel may take to be aligned. */
TD_HOST_DEVICE uint64_t td_load_eight(const char *items) {
#ifdef __CUDACC__
    if ((uintptr_t)items % 8)
        return td_load_bytewise(items, 8);
#endif
    return td_load_bits(items, 8);
}

/* Stores the low 4 or 8 bytes of `bits`. */
TD_HOST_DEVICE void td_store_bits(char *item, int size, uint64_t bits) {
#ifdef __CUDACC__
    if (TD_IS_MISALIGNED(item, size)) {
        TD_ROLLED
        for (int i = 0; i < size; i++)
            item[i] = (char)(bits >> 8 * i);
    } else if (size == 4) {
        *(uint32_t *)item = (uint32_t)bits;
    } else {
        *(uint64_t *)item = bits;
    }
#else
    uint32_t low = (uint32_t)bits;
    if (size == 4)
        memcpy(item, &low, sizeof low);
    else
        memcpy(item, &bits, sizeof bits);
#endif
}

TD_HOST_DEVICE float td_widen_float16(uint32_t half) {
    /* Moved into place, a finite half is 2^-112 of its value, subnormals too. */
    uint32_t size = (half & 0x7fff) << 13;
    uint32_t bits =
        size >= 0x0f800000 ? size | 0x7f800000 : td_float_bits(td_bits_float(size) * 0x1p112f);
    return td_bits_float(bits | (half & 0x8000) << 16);
}

/* The next two round to nearest, ties to even, and have no branch. */

TD_HOST_DEVICE uint32_t td_narrow_to_bfloat16(float x) {
    const uint32_t bits = td_float_bits(x);
    return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

TD_HOST_DEVICE uint32_t td_narrow_to_float16(float x) {
    const uint32_t size = td_float_bits(x) & 0x7fffffff;
    /* Beside 1/2, a float32's last bit is worth that of a subnormal half. */
    const uint32_t small = td_float_bits(fabsf(x) + 0.5f) - td_float_bits(0.5f);
    const uint32_t normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    const uint32_t half = size < 0x38800000   ? small
                          : size > 0x7f800000 ? 0x7e00
                                              : TD_MIN(normal, 0x7c00);
    return half | (td_float_bits(x) >> 16 & 0x8000);
}

TD_HOST_DEVICE uint32_t td_narrow_to(float x, td_type type) {
    return type == TD_FLOAT16 ? td_narrow_to_float16(x) : td_narrow_to_bfloat16(x);
}

/* The next three take an item's bits. */

/* Of an integer type. Unsigned ones past INT64_MAX saturate. */
TD_HOST_DEVICE int64_t td_integer_from(uint64_t bits, td_type type) {
    const int spare = 64 - 8 * td_type_size(type);
    return td_is_signed(type) ? (int64_t)(bits << spare) >> spare
                              : (int64_t)TD_MIN(bits, (uint64_t)INT64_MAX);
}

/* Of any number type, rounded once to float32. */
TD_HOST_DEVICE float td_float_from(uint64_t bits, td_type type) {
    if (type == TD_FLOAT32)
        return td_bits_float((uint32_t)bits);
    if (type == TD_BFLOAT16)
        return td_bits_float((uint32_t)bits << 16);
    if (type == TD_FLOAT16)
        return td_widen_float16((uint32_t)bits);
    return type == TD_FLOAT64 ? (float)td_bits_double(bits) : (float)td_integer_from(bits, type);
}

/* Of any number type, widened. */
TD_HOST_DEVICE double td_double_from(uint64_t bits, td_type type) {
    if (type == TD_FLOAT64)
        return td_bits_double(bits);
    return td_is_float(type) ? td_float_from(bits, type) : (double)td_integer_from(bits, type);
}

TD_HOST_DEVICE int64_t td_load_integer(const char *item, td_type type) {
    return td_integer_from(td_load_bits(item, td_type_size(type)), type);
}

TD_HOST_DEVICE float td_load_float(const char *item, td_type type) {
    return td_float_from(td_load_bits(item, td_type_size(type)), type);
}

TD_HOST_DEVICE double td_load_double(const char *item, td_type type) {
    return td_double_from(td_load_bits(item, td_type_size(type)), type);
}

/* Of any float type. */
TD_HOST_DEVICE void td_store_float(char *item, td_type type, float x) {
    const uint16_t half = (uint16_t)td_narrow_to(x, type);
    if (type >= TD_FLOAT32)
        td_store_bits(item, td_type_size(type),
                      type == TD_FLOAT32 ? td_float_bits(x) : td_double_bits(x));
    else
        memcpy(item, &half, sizeof half);
}

#endif
