"""MCMC updates for graph distributions that include a power of pdet(L).

L is the Laplacian of (A + A.T) / 2. By the matrix-tree theorem, an edge within a
component multiplies pdet(L) by 1 + the effective resistance between its endpoints, and
an edge that joins components of a and b nodes multiplies it by (a + b) / (2 a b). The
state is therefore the effective resistance matrix, with unit resistance per edge. It is
float64 in every SIMD target, because distinguishing a bridge from an edge on a long
cycle requires that precision.
"""
from libc.math cimport INFINITY, exp, log, log1p
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dgemm, dgemv

import numpy as np


cdef enum:
    # Rank-one terms buffered for one matrix product. The first SQUARE_TERMS accumulate
    # the u_a^2 and u_b^2 terms of all buffered updates.
    MAX_TERMS = 48
    SQUARE_TERMS = 2


cdef class ResistanceMatrix:
    """Effective resistances of an initially empty n-node multigraph; O(n^2) memory.

    Within a component, the resistances are flushed + left.T @ right.
    """
    cdef int n, n_terms
    cdef double[:, ::1] flushed, left, right
    cdef double[::1] source_row, target_row, scratch, log_table
    # A component's label is the index of one of its nodes.
    cdef int32_t[::1] labels, sizes, members, other_members
    cdef readonly double log_pdet

    def __init__(self, int n):
        self.n, self.n_terms, self.log_pdet = n, SQUARE_TERMS, 0
        self.flushed = np.zeros((n, n))
        self.left, self.right = np.zeros((2, MAX_TERMS, n))
        self.left[1, :] = 1
        self.right[0, :] = 1
        self.source_row, self.target_row, self.scratch = np.zeros((3, n))
        self.log_table = np.log(np.arange(2 * n + 1).clip(1))
        self.labels = np.arange(n, dtype=np.int32)
        self.sizes, self.members, self.other_members = np.ones((3, n), np.int32)

    cdef void load_row(self, int node, double* row) noexcept nogil:
        """Write the resistances from `node` to `row`, including the buffered terms."""
        cdef double one = 1
        cdef int increment = 1
        memcpy(row, &self.flushed[node, 0], self.n * sizeof(double))
        if self.n_terms > SQUARE_TERMS:
            dgemv(
                b"N", &self.n, &self.n_terms, &one, &self.right[0, 0], &self.n,
                &self.left[0, node], &self.n, &one, row, &increment,
            )

    cdef void flush_updates(self) noexcept nogil:
        """Add the buffered terms to `flushed`, and clear the buffer."""
        cdef double one = 1
        dgemm(
            b"N", b"T", &self.n, &self.n, &self.n_terms, &one, &self.right[0, 0], &self.n,
            &self.left[0, 0], &self.n, &one, &self.flushed[0, 0], &self.n,
        )
        memset(&self.left[0, 0], 0, self.n * sizeof(double))
        memset(&self.right[1, 0], 0, self.n * sizeof(double))
        self.n_terms = SQUARE_TERMS

    cdef int list_component(self, int node, int32_t* nodes) noexcept nogil:
        """Write the nodes of `node`'s component to `nodes`, and return their count."""
        cdef int other, count = 0
        for other in range(self.n):
            if self.labels[other] == self.labels[node]:
                nodes[count] = other
                count += 1
        return count

    cdef void apply_rank_one_update(self, int source, double scale) noexcept nogil:
        """Add scale * (u_a - u_b)^2 for an edge's potentials u (Sherman-Morrison)."""
        cdef int a, b, node, count = self.list_component(source, &self.members[0])
        cdef double* u = &self.scratch[0]
        cdef double* row
        for a in range(count):
            node = self.members[a]
            u[a] = (self.target_row[node] - self.source_row[node]) / 2
        if 4 * count <= self.n:
            for a in range(count):
                row = &self.flushed[self.members[a], 0]
                for b in range(count):
                    row[self.members[b]] += scale * (u[a] - u[b]) * (u[a] - u[b])
            return
        # Updating a large component is memory-bound, so buffer the term.
        memset(&self.left[self.n_terms, 0], 0, self.n * sizeof(double))
        memset(&self.right[self.n_terms, 0], 0, self.n * sizeof(double))
        for a in range(count):
            node = self.members[a]
            self.left[self.n_terms, node] = -2 * scale * u[a]
            self.right[self.n_terms, node] = u[a]
            self.left[0, node] += scale * u[a] * u[a]
            self.right[1, node] = self.left[0, node]
        self.n_terms += 1
        if self.n_terms == MAX_TERMS:
            self.flush_updates()

    cdef inline double compute_log_gain(
        self, int source, int target, double resistance
    ) noexcept nogil:
        """Return the increase of log pdet(L) from adding the edge (source, target).

        `resistance` is used only if both endpoints are in one component.
        """
        if self.labels[source] == self.labels[target]:
            return log1p(resistance)
        cdef int a = self.sizes[self.labels[source]], b = self.sizes[self.labels[target]]
        return self.log_table[a + b] - self.log_table[2 * a] - self.log_table[b]

    cdef void add_edge(self, int source, int target) noexcept nogil:
        if self.sizes[self.labels[source]] > self.sizes[self.labels[target]]:
            source, target = target, source
        self.load_row(source, &self.source_row[0])
        self.load_row(target, &self.target_row[0])
        self.log_pdet += self.compute_log_gain(source, target, self.source_row[target])
        if self.labels[source] == self.labels[target]:
            self.apply_rank_one_update(source, -1 / (1 + self.source_row[target]))
            return
        cdef int n_small = self.list_component(source, &self.members[0])
        cdef int n_large = self.list_component(target, &self.other_members[0])
        cdef int i, j, a, b
        for i in range(n_small):
            a = self.members[i]
            self.load_row(a, &self.scratch[0])
            for j in range(n_large):
                b = self.other_members[j]
                self.flushed[a, b] += (
                    self.source_row[a] + 1 + self.target_row[b] - self.scratch[b]
                )
                self.flushed[b, a] = self.flushed[a, b]
            self.labels[a] = self.labels[target]
        self.sizes[self.labels[target]] += n_small

    cdef void remove_edge(self, int source, int target) noexcept nogil:
        cdef int i, node, label, count
        self.load_row(source, &self.source_row[0])
        self.load_row(target, &self.target_row[0])
        cdef double pdet_ratio = 1 - self.source_row[target]
        # For an edge on a cycle, which has at most n edges, the ratio is at least 1 / n.
        if pdet_ratio > 0.5 / self.n:
            self.log_pdet += log(pdet_ratio)
            self.apply_rank_one_update(source, 1 / pdet_ratio)
            return
        # Removing a bridge leaves the resistances within each component unchanged.
        count = self.list_component(source, &self.members[0])
        self.sizes[source] = self.sizes[target] = 0
        for i in range(count):
            node = self.members[i]
            label = source if self.source_row[node] < self.target_row[node] else target
            self.labels[node] = label
            self.sizes[label] += 1
        self.log_pdet -= self.compute_log_gain(source, target, 0)

    cdef double compute_pair_log_gain(self, int source, int target) noexcept nogil:
        cdef double resistance = self.flushed[source, target]
        cdef int term
        for term in range(self.n_terms):
            resistance += self.left[term, source] * self.right[term, target]
        return self.compute_log_gain(source, target, resistance)

    def add_edges(self, const int32_t[::1] sources, const int32_t[::1] targets):
        cdef Py_ssize_t edge
        with nogil:
            for edge in range(sources.shape[0]):
                self.add_edge(sources[edge], targets[edge])

    def compute_log_gains_without(self, int source, int target, double[:, ::1] log_gains):
        """Compute every pair's log gain in the graph without the edge (source, target)."""
        cdef int a, b
        with nogil:
            self.remove_edge(source, target)
            self.flush_updates()
            for a in range(self.n):
                for b in range(self.n):
                    log_gains[a, b] = self.compute_log_gain(a, b, self.flushed[a, b])
            self.add_edge(source, target)

    def resample_targets(
        self,
        const int32_t[::1] sources,
        int32_t[::1] targets,
        const double[::1] uniforms,
        const double[:, ::1] base_expectations,
        double power,
        double[:, ::1] expectations,
    ):
        """Gibbs-sample each edge's target; add its distribution to `expectations`.

        `base_expectations`, (n, n), holds the expected edge counts for power = 0.
        """
        cdef Py_ssize_t edge
        cdef int source, node
        cdef double maximum, total, probability, remaining
        cdef double* row = &self.scratch[0]
        with nogil:
            for edge in range(sources.shape[0]):
                source = sources[edge]
                self.remove_edge(source, targets[edge])
                self.load_row(source, row)
                maximum, total, remaining = -INFINITY, 0, uniforms[edge]
                for node in range(self.n):
                    if base_expectations[source, node] > 0:
                        row[node] = power * self.compute_log_gain(source, node, row[node])
                        maximum = max(maximum, row[node])
                for node in range(self.n):
                    probability = base_expectations[source, node]
                    row[node] = (
                        probability * exp(row[node] - maximum) if probability > 0 else 0
                    )
                    total += row[node]
                for node in range(self.n):
                    if row[node] > 0:
                        probability = row[node] / total
                        expectations[source, node] += probability
                        if remaining >= 0:
                            targets[edge] = node
                        remaining -= probability
                self.add_edge(source, targets[edge])

    def swap_edges(
        self,
        int32_t[::1] sources,
        int32_t[::1] targets,
        const int32_t[::1] new_sources,
        const int32_t[::1] new_targets,
        const double[::1] uniforms,
        double power,
    ):
        """Apply one Metropolis step per edge, with proposals drawn for power = 0."""
        cdef Py_ssize_t edge
        cdef double log_ratio
        with nogil:
            for edge in range(sources.shape[0]):
                self.remove_edge(sources[edge], targets[edge])
                log_ratio = self.compute_pair_log_gain(new_sources[edge], new_targets[edge])
                log_ratio -= self.compute_pair_log_gain(sources[edge], targets[edge])
                if uniforms[edge] < exp(power * log_ratio):
                    sources[edge], targets[edge] = new_sources[edge], new_targets[edge]
                self.add_edge(sources[edge], targets[edge])

    def resample_pairs(
        self,
        int source,
        uint8_t[::1] present,
        const double[::1] uniforms,
        const double[::1] base_expectations,
        double power,
        double[::1] expectations,
    ):
        """Gibbs-sample each edge from `source`; store probabilities in `expectations`."""
        cdef int node
        cdef double inverse_odds_ratio
        cdef double* row = &self.scratch[0]
        with nogil:
            self.load_row(source, row)
            for node in range(self.n):
                expectations[node] = base_expectations[node]
                # Probability 0 and absent, or probability 1 and present.
                if base_expectations[node] == present[node]:
                    continue
                if present[node]:
                    self.remove_edge(source, node)
                    self.load_row(source, row)
                if 0 < base_expectations[node] < 1:
                    inverse_odds_ratio = exp(
                        -power * self.compute_log_gain(source, node, row[node])
                    )
                    expectations[node] /= (
                        base_expectations[node]
                        + (1 - base_expectations[node]) * inverse_odds_ratio
                    )
                present[node] = uniforms[node] < expectations[node]
                if present[node]:
                    self.add_edge(source, node)
                    self.load_row(source, row)
