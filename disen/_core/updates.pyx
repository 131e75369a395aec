"""The update rules of the optimizers."""
from cython.parallel cimport prange
from libc.math cimport sqrt
from libc.stdint cimport int64_t

from .simd cimport LANES, load, real, splat, store, vec, vsqrt


cdef enum:
    BLOCK_ROWS = 256  # sized to stay in cache between the passes of one step
    MIN_PARALLEL_ROWS = 30_000  # a smaller step takes less time than waking a thread


cdef inline void update_adam_lanes(
    real* value,
    vec gradient,
    real* exp_avg,
    real* exp_avg_sq,
    real step_size,
    real beta1,
    real beta2,
    real epsilon,
) noexcept nogil:
    cdef vec new_avg = gradient + splat(beta1) * (load(exp_avg) - gradient)
    cdef vec new_avg_sq = gradient * gradient
    new_avg_sq = new_avg_sq + splat(beta2) * (load(exp_avg_sq) - new_avg_sq)
    store(exp_avg, new_avg)
    store(exp_avg_sq, new_avg_sq)
    cdef vec direction = new_avg / (vsqrt(new_avg_sq) + splat(epsilon))
    store(value, load(value) - splat(step_size) * direction)


def apply_adam_step(
    real[::1] values,
    const real[::1] gradient,
    real weight_decay,
    real[::1] exp_avg,
    real[::1] exp_avg_sq,
    real step_size,
    real beta1,
    real beta2,
    real epsilon,
    int n_threads,
):
    """Apply one Adam step with the gradient `gradient + weight_decay * values`.

    The length of each array is a multiple of 16.
    """
    cdef int64_t offset
    for offset in prange(
        0, values.shape[0], LANES, nogil=True, num_threads=n_threads, schedule="static"
    ):
        update_adam_lanes(
            &values[offset],
            load(&gradient[offset]) + splat(weight_decay) * load(&values[offset]),
            &exp_avg[offset],
            &exp_avg_sq[offset],
            step_size,
            beta1,
            beta2,
            epsilon,
        )


cdef inline void update_velocity(
    int64_t count,
    const real* gradient,
    real* velocity,
    real* gains,
    const real* step_sizes,
    real momentum,
) noexcept nogil:
    """Update `gains` and `velocity` without branches, so that the loop vectorizes."""
    cdef real increased, decreased
    cdef int64_t i
    for i in range(count):
        # Increase the gain while the velocity opposes the gradient, else decrease it.
        increased, decreased = gains[i] + <real>0.2, max(gains[i] * <real>0.8, <real>0.01)
        gains[i] = increased if velocity[i] * gradient[i] < 0 else decreased
        velocity[i] = momentum * velocity[i] - step_sizes[i] * gains[i] * gradient[i]


cdef inline void update_positions(
    int64_t n_rows, int n_dims, real* positions, real* velocity, real max_step_norm
) noexcept nogil:
    """Clip each row of `velocity` to `max_step_norm`, and add it to `positions`."""
    cdef real squared_norm
    cdef int64_t row, offset
    cdef int n_large = 0
    for offset in range(n_rows * n_dims):
        n_large += (
            n_dims * velocity[offset] * velocity[offset] > max_step_norm * max_step_norm
        )
    for row in range(n_rows if n_large else 0):
        squared_norm = 0
        for offset in range(row * n_dims, (row + 1) * n_dims):
            squared_norm += velocity[offset] * velocity[offset]
        if squared_norm > max_step_norm * max_step_norm:
            for offset in range(row * n_dims, (row + 1) * n_dims):
                velocity[offset] *= max_step_norm / sqrt(squared_norm)
    for offset in range(n_rows * n_dims):
        positions[offset] += velocity[offset]


def apply_momentum_step(
    real[:, ::1] positions,
    const real[:, ::1] gradient,
    real[:, ::1] velocity,
    real[:, ::1] gains,
    const real[:, ::1] step_sizes,
    real momentum,
    real max_step_norm,
    int n_threads,
):
    """Apply one momentum step with per-coordinate gains and per-row norm clipping."""
    cdef int64_t row, count
    cdef int n_dims = positions.shape[1]
    for row in prange(
        0, positions.shape[0], BLOCK_ROWS, nogil=True, num_threads=n_threads,
        schedule="dynamic", chunksize=16,
        use_threads_if=positions.shape[0] > MIN_PARALLEL_ROWS,
    ):
        count = min(positions.shape[0] - row, <int64_t>BLOCK_ROWS)
        update_velocity(
            count * n_dims,
            &gradient[row, 0],
            &velocity[row, 0],
            &gains[row, 0],
            &step_sizes[row, 0],
            momentum,
        )
        update_positions(
            count, n_dims, &positions[row, 0], &velocity[row, 0], max_step_norm
        )
