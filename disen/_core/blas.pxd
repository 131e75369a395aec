from scipy.linalg.cython_blas cimport dgemm, sgemm

from .simd cimport real


cdef inline void gemm_add(
    bint transpose_a,
    bint transpose_b,
    int m,
    int n,
    int k,
    const real* a,
    int lda,
    const real* b,
    int ldb,
    real beta,
    real* out,
    int ldc,
) noexcept nogil:
    """Compute out (m, n) = a (m, k) @ b (k, n) + beta * out for row-major matrices.

    `transpose_a` and `transpose_b` mean that the operand is stored transposed. `lda`,
    `ldb` and `ldc` are the row strides of `a`, `b` and `out`.
    """
    # BLAS is column-major, so compute out.T = b.T @ a.T.
    cdef char op_b = b"T" if transpose_b else b"N", op_a = b"T" if transpose_a else b"N"
    cdef real alpha = 1
    if sizeof(real) == sizeof(float):
        sgemm(
            &op_b, &op_a, &n, &m, &k, <float*>&alpha, <float*>b, &ldb, <float*>a, &lda,
            <float*>&beta, <float*>out, &ldc,
        )
    else:
        dgemm(
            &op_b, &op_a, &n, &m, &k, <double*>&alpha, <double*>b, &ldb, <double*>a, &lda,
            <double*>&beta, <double*>out, &ldc,
        )


cdef inline void gemm(
    bint transpose_a, bint transpose_b, int m, int n, int k, const real* a, int lda,
    const real* b, int ldb, real* out, int ldc,
) noexcept nogil:
    """Compute out = a @ b. See `gemm_add`."""
    gemm_add(transpose_a, transpose_b, m, n, k, a, lda, b, ldb, 0, out, ldc)
