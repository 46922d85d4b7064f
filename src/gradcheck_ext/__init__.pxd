# Hands a Cython loss to gradcheck_ext.native, and has the compiler check its signature:
#
#     from gradcheck_ext cimport export_double
#     loss = export_double(my_loss)

from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int64_t

ctypedef double (*double_loss)(const double* x, int64_t n, void* data) noexcept nogil
ctypedef float (*float_loss)(const float* x, int64_t n, void* data) noexcept nogil


cdef inline object export_double(double_loss f):
    return PyCapsule_New(<void*> f, "double (const double *, int64_t, void *)", NULL)


cdef inline object export_float(float_loss f):
    return PyCapsule_New(<void*> f, "float (const float *, int64_t, void *)", NULL)
