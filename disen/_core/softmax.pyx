"""Softmax probabilities, and the classification loss and its gradient.

Arrays are (n_classes, n_nodes), with n_nodes padded to a multiple of 16, so a vector
holds one class of several nodes. The softmax is applied to each group of `group_size`
classes: all classes for single-label targets, and each (negative, positive) pair for
multilabel targets.
"""
from cython.parallel cimport prange
from libc.stdint cimport int64_t

from .simd cimport LANES, load, real, splat, store, vec, vexp, vlog, vmax


cdef inline void apply_softmax(
    int group_size,
    int64_t stride,
    const real* logits,
    real scale,
    const real* bias,
    real* out,
) noexcept nogil:
    cdef vec maximum = splat(-1e30), total = splat(0), value
    cdef int c
    for c in range(group_size):
        value = load(logits + c * stride) * splat(scale) + splat(bias[c])
        store(out + c * stride, value)
        maximum = vmax(maximum, value)
    for c in range(group_size):
        # The lower bound keeps products of probabilities out of the slow subnormal range.
        value = vexp(vmax(load(out + c * stride) - maximum, splat(-36)))
        store(out + c * stride, value)
        total = total + value
    total = splat(1) / total
    for c in range(group_size):
        store(out + c * stride, load(out + c * stride) * total)


cdef inline void compute_group_gradient(
    int group_size,
    int64_t stride,
    const real* labels,
    const real* targets,
    vec consistency_weight,
    real* values,
    real* losses,
) noexcept nogil:
    cdef vec label_sum = splat(0), loss = splat(0), mean_residual = splat(0), p, residual
    cdef int c
    for c in range(group_size):
        p = load(values + c * stride)
        residual = p - load(targets + c * stride)
        label_sum = label_sum + load(labels + c * stride)
        loss = (
            loss
            + consistency_weight * residual * residual
            - load(labels + c * stride) * vlog(p)
        )
        mean_residual = mean_residual + p * residual
    for c in range(group_size):
        p = load(values + c * stride)
        residual = p - load(targets + c * stride)
        store(
            values + c * stride,
            p * (label_sum + splat(2) * consistency_weight * (residual - mean_residual))
            - load(labels + c * stride),
        )
    store(losses, loss)


def compute_probabilities(
    const real[:, ::1] logits,
    real scale,
    const real[::1] bias,
    int group_size,
    real[:, ::1] out,
    int n_threads,
):
    """Set out = softmax(scale * logits + bias); `out` may alias `logits`."""
    cdef int64_t offset, first, stride = logits.shape[1]
    for offset in prange(
        0, stride, LANES, nogil=True, num_threads=n_threads, schedule="static"
    ):
        for first from 0 <= first < logits.shape[0] by group_size:
            apply_softmax(
                group_size,
                stride,
                &logits[first, offset],
                scale,
                &bias[first],
                &out[first, offset],
            )


def compute_loss_gradient(
    real[:, ::1] values,
    const real[:, ::1] labels,
    const real[:, ::1] targets,
    const real[::1] node_weights,
    real consistency,
    real[:, ::1] losses,
    int n_threads,
):
    """Replace the probabilities p in `values` by the gradient of sum(losses).

    The gradient is with respect to the logits. losses[group, node] is set to
    -sum(labels * log p) + consistency * node_weights[node] * |p - targets|^2.
    """
    cdef int64_t offset, group, stride = values.shape[1]
    cdef int group_size = values.shape[0] // losses.shape[0]
    for offset in prange(
        0, stride, LANES, nogil=True, num_threads=n_threads, schedule="static"
    ):
        for group in range(losses.shape[0]):
            compute_group_gradient(
                group_size,
                stride,
                &labels[group * group_size, offset],
                &targets[group * group_size, offset],
                splat(consistency) * load(&node_weights[offset]),
                &values[group * group_size, offset],
                &losses[group, offset],
            )
