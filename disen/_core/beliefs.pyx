"""Belief propagation for a graph that is a union of stochastic block models.

Communities use the memory layout of channel coordinates (channels.pxd). A node belongs
to at most one community per channel. The edge rate of two nodes is `background_rate`
plus the `rates` of their common communities, multiplied by both `degree_corrections`.
"""
from libc.math cimport log
from libc.stdint cimport int32_t, int64_t

from .channels cimport ChannelLayout, dot_channels, get_period
from .simd cimport (
    LANES, get_first_lane, load, prefetch, real, reduce_lanes, splat, store, swap_lanes,
    vec, vexp, vlog, vmax,
)


cdef inline real accumulate_message(
    ChannelLayout layout,
    const real* rates,
    real background_rate,
    const real* incoming,
    real* outgoing,
    real* weighted_rates,
    real* dots,
    real* field,
    real* expected_edge_counts,
) noexcept nogil:
    """Add one edge's log-likelihood to `field`; set `outgoing` to 1 / likelihood.

    Return the edge's expected rate given the rest of the graph.
    """
    cdef vec total = splat(0), rate, inverse_other_rates, likelihood
    cdef int offset, lane_start
    for offset from 0 <= offset < layout.width by LANES:
        store(weighted_rates + offset, load(rates + offset) * load(incoming + offset))
    for lane_start from 0 <= lane_start < get_period(layout) by LANES:
        store(
            dots + lane_start,
            dot_channels(layout, weighted_rates + lane_start, outgoing + lane_start),
        )
        total = total + load(dots + lane_start)
    total = reduce_lanes(total, 1, layout.stride)
    rate = total + splat(background_rate)
    for lane_start from 0 <= lane_start < get_period(layout) by LANES:
        inverse_other_rates = splat(1) / (
            vmax(total - load(dots + lane_start), splat(0)) + splat(background_rate)
        )
        for offset from lane_start <= offset < layout.width by get_period(layout):
            likelihood = splat(1) + load(weighted_rates + offset) * inverse_other_rates
            store(field + offset, load(field + offset) + vlog(likelihood))
            store(
                expected_edge_counts + offset,
                load(expected_edge_counts + offset)
                + load(weighted_rates + offset) * load(outgoing + offset) / rate,
            )
            store(outgoing + offset, splat(1) / likelihood)
    return get_first_lane(rate)


cdef inline void convert_to_odds(
    ChannelLayout layout, real* logits, real* null_odds
) noexcept nogil:
    """Exponentiate `logits` in place, after subtracting each channel's maximum.

    `null_odds` receives the odds of belonging to no community, on the same scale.
    """
    cdef vec maximum
    cdef int lane_start, offset, distance
    for lane_start from 0 <= lane_start < get_period(layout) by LANES:
        maximum = splat(0)
        for offset from lane_start <= offset < layout.width by get_period(layout):
            maximum = vmax(maximum, load(logits + offset))
        distance = layout.stride
        while distance < LANES:
            maximum = vmax(maximum, swap_lanes(maximum, distance))
            distance *= 2
        # The lower bound keeps products of beliefs out of the slow subnormal range.
        for offset from lane_start <= offset < layout.width by get_period(layout):
            store(logits + offset, vexp(vmax(load(logits + offset) - maximum, splat(-25))))
        store(null_odds + lane_start, vexp(vmax(-maximum, splat(-25))))


cdef inline void normalize_beliefs(
    ChannelLayout layout, const real* odds, const real* null_odds, real* likelihoods
) noexcept nogil:
    """Replace `likelihoods` by odds * likelihoods, normalized per channel."""
    cdef vec inverse
    cdef int lane_start, offset
    for lane_start from 0 <= lane_start < get_period(layout) by LANES:
        inverse = splat(1) / (
            dot_channels(layout, odds + lane_start, likelihoods + lane_start)
            + load(null_odds + lane_start)
        )
        for offset from lane_start <= offset < layout.width by get_period(layout):
            store(
                likelihoods + offset,
                load(odds + offset) * load(likelihoods + offset) * inverse,
            )


def run_sweep(
    const int64_t[::1] indptr,
    const int64_t[::1] reverse_edge_index,
    const int32_t[::1] nodes,
    const real[::1] degree_corrections,
    int stride,
    const real[::1] rates,
    real background_rate,
    const real[::1] log_odds,
    const real[:, ::1] evidence,
    real[:, ::1] messages,
    real[:, ::1] fields,
    real[:, ::1] beliefs,
    real[::1] volumes,
    real[::1] expected_edge_counts,
    real[:, ::1] scratch,
):
    """Update `nodes` sequentially, and return the sum of their edges' log rates.

    messages[e] is the belief of the neighbor on CSR entry e, excluding that edge. A
    node's `beliefs` are computed from its `fields` plus its `evidence`. `volumes` is
    maintained as the sum of degree correction * belief. Each edge's posterior
    probability per community is added to `expected_edge_counts`. `scratch` is
    (4, width). Time is O(n_edges * width), on one thread.
    """
    cdef ChannelLayout layout = ChannelLayout(stride, rates.shape[0])
    cdef real* odds = &scratch[0, 0]
    cdef real* null_odds = &scratch[1, 0]
    cdef int64_t k, node, edge
    cdef int offset
    cdef double log_rate_sum = 0
    with nogil:
        for k in range(nodes.shape[0]):
            node = nodes[k]
            for offset in range(layout.width):
                volumes[offset] -= degree_corrections[node] * beliefs[node, offset]
                fields[node, offset] = (
                    log_odds[offset]
                    - degree_corrections[node] * rates[offset] * volumes[offset]
                )
            for edge in range(indptr[node], indptr[node + 1]):
                prefetch(
                    &messages[
                        reverse_edge_index[min(edge + 4, reverse_edge_index.shape[0] - 1)],
                        0,
                    ],
                    layout.width,
                )
                log_rate_sum += log(
                    accumulate_message(
                        layout, &rates[0], background_rate, &messages[edge, 0],
                        &messages[reverse_edge_index[edge], 0], &scratch[2, 0],
                        &scratch[3, 0], &fields[node, 0], &expected_edge_counts[0],
                    )
                )
            for offset in range(layout.width):
                odds[offset] = fields[node, offset] + evidence[node, offset]
                beliefs[node, offset] = 1
            convert_to_odds(layout, odds, null_odds)
            for edge in range(indptr[node], indptr[node + 1]):
                normalize_beliefs(
                    layout, odds, null_odds, &messages[reverse_edge_index[edge], 0]
                )
            normalize_beliefs(layout, odds, null_odds, &beliefs[node, 0])
            for offset in range(layout.width):
                volumes[offset] += degree_corrections[node] * beliefs[node, offset]
    return log_rate_sum
