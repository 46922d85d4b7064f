# cython: language_level=3
from libc.stdint cimport int64_t

from gradcheck_ext cimport export_double


cdef double rosenbrock(const double* x, int64_t n, void* data) noexcept nogil:
    cdef double steepness = (<const double*> data)[0]
    cdef double total = 0, rise
    cdef int64_t i
    for i in range(n - 1):
        rise = x[i + 1] - x[i] * x[i]
        total += steepness * rise * rise + (1 - x[i]) * (1 - x[i])
    return total


loss = export_double(rosenbrock)
