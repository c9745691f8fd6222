/* The recurrence of MT19937, for tokendraw._twister. */
#include "python/binding.h"

#define MT_WORDS 624
#define MT_LAG 227

/* Each word depends on none of the last MT_LAG, so the loop vectorises. */
static void twist(uint32_t *words, size_t count) {
#pragma omp simd safelen(16)
    for (size_t i = MT_WORDS; i < count; i++) {
        uint32_t mixed =
            (words[i - MT_WORDS] & 0x80000000) | (words[i - MT_WORDS + 1] & 0x7fffffff);
        words[i] = words[i - MT_LAG] ^ mixed >> 1 ^ (-(mixed & 1) & 0x9908b0df);
    }
}

PyObject *tdpy_twist(PyObject *Py_UNUSED(module), PyObject *array) {
    Py_buffer buffer;
    if (PyObject_GetBuffer(array, &buffer, PyBUF_WRITABLE) < 0)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    twist(buffer.buf, (size_t)buffer.len / sizeof(uint32_t));
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&buffer);
    return Py_NewRef(Py_None);
}
