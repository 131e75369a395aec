"""The node-wise parts of a residual block, fused in row tiles around BLAS calls.

Every matrix has `width` columns, a multiple of 16. The last row of a `weight` is its bias.
`column_mask` is 1 in the columns that hold a channel and 0 in the padding, which stays 0.
A backward pass splits the rows into one fixed range per entry of `partial_sums`, and those
entries sum to the gradient of `weight`, whatever the number of threads.
"""
from cython.parallel cimport prange
from libc.math cimport sqrt
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memset

from .blas cimport gemm_add
from .channels cimport ChannelLayout, backward_normalization, get_period, normalize_channels
from .dropout cimport get_drop_threshold, is_kept
from .simd cimport (
    LANES, load, real, reduce_sum, splat, store, vec, vexp, vmin, vreciprocal,
)


cdef enum:
    TILE_ROWS = 192  # a tile of each operand stays in the L2 cache between passes
    MASK_COLUMNS = 16

cdef double VARIANCE_EPSILON = 1e-5
cdef double GELU_SLOPE = 1.702  # gelu(x) is approximated by x * sigmoid(GELU_SLOPE * x)


ctypedef struct NormLayout:
    int width
    real inverse_count  # 1 / the number of columns without the padding
    const real* column_mask


cdef NormLayout get_norm_layout(const real[::1] column_mask) noexcept nogil:
    cdef real count = 0
    cdef int column
    for column in range(column_mask.shape[0]):
        count += column_mask[column]
    return NormLayout(column_mask.shape[0], 1 / count, &column_mask[0])


cdef inline void normalize_rows(
    NormLayout layout, int n_rows, const real* rows, real* out, real* inverse_deviations
) noexcept nogil:
    cdef vec total, mean, centered
    cdef int row, k, width = layout.width
    # Separate loops let the reductions of consecutive rows overlap.
    for row in range(n_rows):
        total = splat(0)
        for k from 0 <= k < width by LANES:
            total = total + load(rows + row * width + k)
        inverse_deviations[row] = reduce_sum(total) * layout.inverse_count
    for row in range(n_rows):
        total, mean = splat(0), splat(inverse_deviations[row])
        for k from 0 <= k < width by LANES:
            centered = load(rows + row * width + k) - mean * load(layout.column_mask + k)
            store(out + row * width + k, centered)
            total = total + centered * centered
        inverse_deviations[row] = reduce_sum(total) * layout.inverse_count
    for row in range(n_rows):
        inverse_deviations[row] = 1 / sqrt(inverse_deviations[row] + VARIANCE_EPSILON)
    for row in range(n_rows):
        total = splat(inverse_deviations[row])
        for k from 0 <= k < width by LANES:
            store(out + row * width + k, load(out + row * width + k) * total)


cdef inline void add_normalization_gradient(
    NormLayout layout,
    int n_rows,
    const real* normalized,
    const real* inverse_deviations,
    const real* gradient,
    real* out,
) noexcept nogil:
    cdef vec mean, projection, scale, centered
    cdef int row, k, offset
    for row in range(n_rows):
        mean, projection, offset = splat(0), splat(0), row * layout.width
        for k from offset <= k < offset + layout.width by LANES:
            mean = mean + load(gradient + k)
            projection = projection + load(gradient + k) * load(normalized + k)
        mean = splat(reduce_sum(mean) * layout.inverse_count)
        projection = splat(reduce_sum(projection) * layout.inverse_count)
        scale = splat(inverse_deviations[row])
        for k from offset <= k < offset + layout.width by LANES:
            centered = load(gradient + k) - mean * load(layout.column_mask + k - offset)
            store(
                out + k,
                load(out + k) + scale * (centered - projection * load(normalized + k)),
            )


cdef inline void fill_rows(
    int n_rows, int width, const real* bias, const real* offsets, real* out
) noexcept nogil:
    """Set out = bias + offsets. NULL `offsets` mean zero."""
    cdef int row, k
    for row in range(n_rows):
        for k from 0 <= k < width by LANES:
            store(
                out + row * width + k,
                load(bias + k) if offsets == NULL
                else load(bias + k) + load(offsets + row * width + k),
            )


cdef inline void add_column_sums(
    int n_rows, int width, const real* rows, real* out
) noexcept nogil:
    cdef int row, k
    for row in range(n_rows):
        for k from 0 <= k < width by LANES:
            store(out + k, load(out + k) + load(rows + row * width + k))


cdef inline void add_product(
    int n_rows, int width, const real* rows, const real* weight, real* out
) noexcept nogil:
    gemm_add(False, False, n_rows, width, width, rows, width, weight, width, 1, out, width)


cdef inline void backward_product(
    int n_rows,
    int width,
    const real* rows,
    const real* weight,
    const real* gradient,
    real* grad_weight,
    bint accumulate,
    real* grad_rows,
) noexcept nogil:
    """Add to `grad_weight`, then set or add to `grad_rows`, which may alias `rows`."""
    gemm_add(
        True, False, width, width, n_rows, rows, width, gradient, width, 1, grad_weight,
        width,
    )
    gemm_add(
        False, True, n_rows, width, width, gradient, width, weight, width, accumulate,
        grad_rows, width,
    )


cdef inline void activate_row(
    int64_t row, int width, double rate, uint32_t seed, real* values, real* hidden
) noexcept nogil:
    """Add dropout(gelu(values)) to `hidden`, and replace `values` by its derivative."""
    cdef uint32_t threshold = get_drop_threshold(rate)
    cdef real inverse_keep_probability = 1 / (1 - rate)
    cdef real mask[MASK_COLUMNS]
    cdef vec value, scaled, sigmoid, gate
    cdef int start, k
    for start from 0 <= start < width by MASK_COLUMNS:
        for k in range(MASK_COLUMNS):
            mask[k] = inverse_keep_probability * <real>is_kept(
                seed, row, start + k, threshold
            )
        for k from 0 <= k < MASK_COLUMNS by LANES:
            value = load(values + start + k)
            scaled = value * splat(GELU_SLOPE)
            # The bound keeps the derivative from becoming subnormal, which is slow.
            sigmoid = vreciprocal(splat(1) + vexp(vmin(-scaled, splat(20))))
            gate = sigmoid * load(mask + k)
            store(hidden + start + k, load(hidden + start + k) + gate * value)
            store(values + start + k, gate * (splat(1) + scaled * (splat(1) - sigmoid)))


def normalize(
    const real[:, ::1] hidden,
    const real[::1] column_mask,
    real[:, ::1] normalized,
    real[::1] inverse_deviations,
    int n_threads,
):
    """Set each row of `normalized` to that of `hidden` with mean 0 and variance 1."""
    cdef NormLayout layout = get_norm_layout(column_mask)
    cdef int64_t start, n_rows = hidden.shape[0]
    for start in prange(
        0, n_rows, TILE_ROWS, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        normalize_rows(
            layout, min(n_rows - start, <int64_t>TILE_ROWS), &hidden[start, 0],
            &normalized[start, 0], &inverse_deviations[start],
        )


def backward_normalize(
    const real[:, ::1] normalized,
    const real[::1] column_mask,
    const real[::1] inverse_deviations,
    const real[:, ::1] gradient,
    real[:, ::1] grad_hidden,
    int n_threads,
):
    """Set `grad_hidden` from the `gradient` of the output of `normalize`."""
    cdef NormLayout layout = get_norm_layout(column_mask)
    cdef int64_t start, count, n_rows = normalized.shape[0]
    for start in prange(
        0, n_rows, TILE_ROWS, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        count = min(n_rows - start, <int64_t>TILE_ROWS)
        memset(&grad_hidden[start, 0], 0, count * layout.width * sizeof(real))
        add_normalization_gradient(
            layout, count, &normalized[start, 0], &inverse_deviations[start],
            &gradient[start, 0], &grad_hidden[start, 0],
        )


def project(
    const real[:, ::1] hidden,
    const real[::1] column_mask,
    const real[:, ::1] weight,
    const real[:, ::1] offsets,
    int stride,
    real norm_offset,
    real[:, ::1] normalized,
    real[::1] inverse_deviations,
    real[:, ::1] channels,
    real[:, ::1] inverse_norms,
    int n_threads,
):
    """Run `normalize`, and set channels = z / sqrt(|z|^2 + norm_offset) per channel.

    z is normalized @ weight + bias + offsets, and `offsets` may be None. `inverse_norms`
    is (n_rows, max(stride, 16)).
    """
    cdef NormLayout layout = get_norm_layout(column_mask)
    cdef ChannelLayout channel_layout = ChannelLayout(stride, layout.width)
    cdef int64_t start, count, row, lane_start, n_rows = hidden.shape[0]
    cdef int width = layout.width
    cdef bint has_offsets = offsets is not None
    for start in prange(
        0, n_rows, TILE_ROWS, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        count = min(n_rows - start, <int64_t>TILE_ROWS)
        normalize_rows(
            layout, count, &hidden[start, 0], &normalized[start, 0],
            &inverse_deviations[start],
        )
        fill_rows(
            count, width, &weight[width, 0], &offsets[start, 0] if has_offsets else NULL,
            &channels[start, 0],
        )
        add_product(count, width, &normalized[start, 0], &weight[0, 0], &channels[start, 0])
        for row in range(start, start + count):
            for lane_start from 0 <= lane_start < get_period(channel_layout) by LANES:
                store(
                    &inverse_norms[row, lane_start],
                    normalize_channels(
                        channel_layout, &channels[row, lane_start], norm_offset,
                        &channels[row, lane_start],
                    ),
                )


def backward_project(
    const real[::1] column_mask,
    const real[:, ::1] weight,
    int stride,
    const real[:, ::1] normalized,
    const real[::1] inverse_deviations,
    const real[:, ::1] channels,
    const real[:, ::1] inverse_norms,
    real[:, ::1] grad_channels,
    real[:, ::1] grad_normalized,
    real[:, ::1] grad_hidden,
    real[:, ::1] grad_offsets,
    real[:, :, ::1] partial_sums,
    int n_threads,
):
    """Add the gradients of `project`'s inputs to `grad_hidden` and `grad_offsets`.

    `grad_offsets` may be None. `grad_normalized` is overwritten, and `grad_channels` is
    set to zero.
    """
    cdef NormLayout layout = get_norm_layout(column_mask)
    cdef ChannelLayout channel_layout = ChannelLayout(stride, layout.width)
    cdef int64_t chunk, start, stop, count, row, lane_start, n_rows = normalized.shape[0]
    cdef int64_t n_chunks = partial_sums.shape[0]
    cdef int width = layout.width
    cdef bint has_offsets = grad_offsets is not None
    for chunk in prange(n_chunks, nogil=True, num_threads=n_threads, schedule="dynamic"):
        memset(&partial_sums[chunk, 0, 0], 0, weight.shape[0] * width * sizeof(real))
        stop = n_rows * (chunk + 1) // n_chunks
        for start from n_rows * chunk // n_chunks <= start < stop by TILE_ROWS:
            count = min(stop - start, <int64_t>TILE_ROWS)
            for row in range(start, start + count):
                for lane_start from 0 <= lane_start < get_period(channel_layout) by LANES:
                    backward_normalization(
                        channel_layout, &channels[row, lane_start],
                        load(&inverse_norms[row, lane_start]),
                        &grad_channels[row, lane_start], &grad_channels[row, lane_start],
                    )
            add_column_sums(
                count, width, &grad_channels[start, 0], &partial_sums[chunk, width, 0]
            )
            if has_offsets:
                add_column_sums(
                    1, count * width, &grad_channels[start, 0], &grad_offsets[start, 0]
                )
            backward_product(
                count, width, &normalized[start, 0], &weight[0, 0],
                &grad_channels[start, 0], &partial_sums[chunk, 0, 0], True,
                &grad_normalized[start, 0],
            )
            memset(&grad_channels[start, 0], 0, count * width * sizeof(real))
            add_normalization_gradient(
                layout, count, &normalized[start, 0], &inverse_deviations[start],
                &grad_normalized[start, 0], &grad_hidden[start, 0],
            )


def update(
    const real[:, :, ::1] inputs,
    const real[:, ::1] weight,
    double rate,
    uint32_t seed,
    real[:, ::1] hidden,
    real[:, ::1] slopes,
    int n_threads,
):
    """Add dropout(gelu(hstack(inputs) @ weight + bias)) to `hidden`.

    `inputs` is (n_inputs, n_rows, width). `slopes` receives the derivative of the dropout
    and the activation.
    """
    cdef int64_t start, count, row, index, n_rows = hidden.shape[0]
    cdef int width = hidden.shape[1]
    for start in prange(
        0, n_rows, TILE_ROWS, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        count = min(n_rows - start, <int64_t>TILE_ROWS)
        fill_rows(count, width, &weight[weight.shape[0] - 1, 0], NULL, &slopes[start, 0])
        for index in range(inputs.shape[0]):
            add_product(
                count, width, &inputs[index, start, 0], &weight[index * width, 0],
                &slopes[start, 0],
            )
        for row in range(start, start + count):
            activate_row(row, width, rate, seed, &slopes[row, 0], &hidden[row, 0])


def backward_update(
    real[:, :, ::1] inputs,
    const real[:, ::1] weight,
    real[:, ::1] slopes,
    const real[:, ::1] grad_hidden,
    real[:, ::1] grad_first_input,
    real[:, :, ::1] partial_sums,
    int n_threads,
):
    """Set the gradient of `update`'s first input, and replace the others by theirs.

    `slopes` is overwritten.
    """
    cdef int64_t chunk, start, stop, count, k, index, n_rows = slopes.shape[0]
    cdef int64_t n_chunks = partial_sums.shape[0], n_weight_rows = weight.shape[0]
    cdef int width = slopes.shape[1]
    cdef real* gradient
    for chunk in prange(n_chunks, nogil=True, num_threads=n_threads, schedule="dynamic"):
        memset(&partial_sums[chunk, 0, 0], 0, n_weight_rows * width * sizeof(real))
        stop = n_rows * (chunk + 1) // n_chunks
        for start from n_rows * chunk // n_chunks <= start < stop by TILE_ROWS:
            count, gradient = min(stop - start, <int64_t>TILE_ROWS), &slopes[start, 0]
            for k from 0 <= k < count * width by LANES:
                store(gradient + k, load(gradient + k) * load(&grad_hidden[start, 0] + k))
            add_column_sums(
                count, width, gradient, &partial_sums[chunk, n_weight_rows - 1, 0]
            )
            for index in range(inputs.shape[0]):
                backward_product(
                    count, width, &inputs[index, start, 0], &weight[index * width, 0],
                    gradient, &partial_sums[chunk, index * width, 0], False,
                    &inputs[index, start, 0] if index else &grad_first_input[start, 0],
                )
