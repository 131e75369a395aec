"""The descent loop, with an update rule that records its arguments."""

from disen.coupling.descent import Phase, limit_iterations, run_phases


class RecordingRule:
    def __init__(self):
        self.calls = []

    def step(self, gradient, momentum):
        self.calls.append((gradient, momentum))


def make_phases(rule):
    return [
        Phase(lambda n_iter: -n_iter, rule, 0.8, [limit_iterations(9), lambda n: n == 2]),
        Phase(lambda n_iter: n_iter, rule, 0.9, [limit_iterations(4)]),
    ]


def test_any_criterion_ends_a_phase_and_the_count_continues():
    rule = RecordingRule()
    assert run_phases(make_phases(rule)) == 4
    assert rule.calls == [(0, 0.8), (-1, 0.8), (2, 0.9), (3, 0.9)]


def test_callback_skips_the_remaining_phases():
    rule = RecordingRule()
    assert run_phases(make_phases(rule), lambda n_iter: n_iter == 1) == 1
    assert rule.calls == [(0, 0.8)]
