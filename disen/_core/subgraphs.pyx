"""Neighbor sampling, induced subgraphs and a symmetry check, without copying the graph.

A node set is a bitset, which fits in cache where an index array would not.
"""
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from .arrays cimport get_index_pointer
from .dropout cimport hash32
from .simd cimport real


cdef extern from *:
    int popcount "__builtin_popcountll"(uint64_t bits) nogil
    void prefetch_address "__builtin_prefetch"(const void* address) nogil


cdef inline uint64_t get_bit_mask(int32_t node) noexcept nogil:
    return (<uint64_t>1) << (node & 63)


cdef inline uint64_t hash64(uint64_t x) noexcept nogil:
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef inline int64_t draw_shift(uint32_t seed, int32_t node, int64_t degree) noexcept nogil:
    """Return the start of a node's systematic sample, uniform in [0, degree)."""
    return (<int64_t>hash32(hash32(seed) + node) * degree) >> 32


cdef inline void prefetch_rows(
    const int64_t* indptr, const int32_t* indices, const int32_t* nodes, int64_t n_remaining
) noexcept nogil:
    if n_remaining > 16:
        prefetch_address(indptr + nodes[16])
        prefetch_address(indices + indptr[nodes[8]])


def expand_frontier(
    const int64_t[::1] indptr,
    const int32_t[::1] indices,
    const int32_t[::1] frontier,
    int64_t fanout,
    uint32_t seed,
    uint64_t[::1] bitset,
    int32_t[::1] out,
):
    """Add up to `fanout` neighbors of each `frontier` node to `bitset`.

    Write the newly added nodes to `out`, and return their count. Sampling is systematic
    (evenly spaced from a random start), so all neighbors of a node are equally likely.
    """
    cdef int64_t k, sample, start, degree, n_samples, shift, count = 0
    cdef int32_t neighbor
    with nogil:
        for k in range(frontier.shape[0]):
            prefetch_rows(
                &indptr[0], get_index_pointer(indices), &frontier[k], frontier.shape[0] - k
            )
            start = indptr[frontier[k]]
            degree = indptr[frontier[k] + 1] - start
            n_samples = min(degree, fanout)
            shift = draw_shift(seed, frontier[k], degree)
            for sample in range(n_samples):
                neighbor = indices[start + (sample * degree + shift) // n_samples]
                if not bitset[neighbor >> 6] & get_bit_mask(neighbor):
                    bitset[neighbor >> 6] |= get_bit_mask(neighbor)
                    out[count] = neighbor
                    count += 1
    return count


def induce_subgraph(
    const int64_t[::1] indptr,
    const int32_t[::1] indices,
    const int32_t[::1] nodes,
    const uint64_t[::1] bitset,
    const int32_t[::1] word_ranks,
    int64_t max_degree,
    uint32_t seed,
    int64_t[::1] out_indptr,
    int32_t[::1] out_indices,
    int64_t[::1] out_edges,
):
    """Write the relabeled CSR subgraph induced by `nodes`, the sorted set `bitset`.

    `out_edges` receives each edge's index in `indices`. word_ranks[w] is the number of
    set bits in bitset[:w]. A row with more than `max_degree` entries keeps a systematic
    sample of that many; the outputs need room for the row before that.
    """
    cdef int64_t k, edge, start, sample, shift, count = 0
    cdef int32_t neighbor
    cdef uint64_t word
    with nogil:
        for k in range(nodes.shape[0]):
            prefetch_rows(
                &indptr[0], get_index_pointer(indices), &nodes[k], nodes.shape[0] - k
            )
            start = count
            for edge in range(indptr[nodes[k]], indptr[nodes[k] + 1]):
                out_edges[count] = edge
                count += (bitset[indices[edge] >> 6] & get_bit_mask(indices[edge])) != 0
            if count - start > max_degree:
                shift = draw_shift(seed, nodes[k], count - start)
                for sample in range(max_degree):
                    out_edges[start + sample] = out_edges[
                        start + (sample * (count - start) + shift) // max_degree
                    ]
                count = start + max_degree
            for sample in range(start, count):
                neighbor = indices[out_edges[sample]]
                word = bitset[neighbor >> 6] & (get_bit_mask(neighbor) - 1)
                out_indices[sample] = word_ranks[neighbor >> 6] + popcount(word)
            out_indptr[k + 1] = count


def compute_asymmetry_checksum(
    const int64_t[::1] indptr,
    const int32_t[::1] indices,
    const real[::1] weights,
    int64_t start,
    int64_t stop,
):
    """Return a checksum of the rows [start, stop), with sequential memory access.

    Summed over all rows modulo 2^64, it is 0 for a symmetric graph without self-loops,
    and otherwise 0 only with probability 2^-64.
    """
    cdef int64_t row, edge
    cdef uint64_t bits, edge_hash, checksum = 0
    cdef double weight
    with nogil:
        for row in range(start, stop):
            for edge in range(indptr[row], indptr[row + 1]):
                bits, weight = indices[edge], weights[edge]
                edge_hash = (min(<uint64_t>row, bits) << 32) | max(<uint64_t>row, bits)
                memcpy(&bits, &weight, sizeof(double))
                edge_hash = hash64(hash64(edge_hash + 1) ^ bits)
                checksum += edge_hash if row <= indices[edge] else -edge_hash
    return checksum


def sample_edges(
    const int64_t[::1] indptr,
    const int32_t[::1] indices,
    const real[::1] weights,
    uint32_t seed,
    const int64_t[::1] sample_indptr,
    int32_t[::1] sample_indices,
    real[::1] sample_weights,
):
    """Fill each row of the sample with entries of the same row, keeping its expected sum.

    A row is split into equal strata, and one entry is drawn from each. No row of the
    sample is longer than the row of the graph.
    """
    cdef int64_t row, count, degree, k, low, size, edge
    cdef uint32_t row_hash
    with nogil:
        for row in range(indptr.shape[0] - 1):
            count = sample_indptr[row + 1] - sample_indptr[row]
            degree, low = indptr[row + 1] - indptr[row], 0
            row_hash = hash32(seed + <uint32_t>row)
            for k in range(count):
                size = (k + 1) * degree // count - low
                edge = indptr[row] + low + (
                    hash32(row_hash + <uint32_t>k * 0x9E3779B9U) * size >> 32
                )
                sample_indices[sample_indptr[row] + k] = indices[edge]
                sample_weights[sample_indptr[row] + k] = weights[edge] * size
                low += size


def find_nearest_sources(
    const int64_t[::1] indptr,
    const int32_t[::1] indices,
    int32_t[::1] nearest,
    int32_t[::1] queue,
):
    """Search breadth-first from all nodes whose entry of `nearest` is not negative.

    Each node that is reached copies the entry of the node that reached it. `queue` is
    scratch space with one entry per node.
    """
    cdef int64_t node, edge, head = 0, tail = 0
    with nogil:
        for node in range(nearest.shape[0]):
            if nearest[node] >= 0:
                queue[tail] = node
                tail += 1
        while head < tail:
            node = queue[head]
            head += 1
            for edge in range(indptr[node], indptr[node + 1]):
                if nearest[indices[edge]] < 0:
                    nearest[indices[edge]] = nearest[node]
                    queue[tail] = indices[edge]
                    tail += 1
