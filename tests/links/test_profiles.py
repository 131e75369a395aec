import numpy as np

from disen.factors import profiles


def test_projection_represents_alternating_groups_of_rows(monkeypatch, rng):
    monkeypatch.setattr(profiles, "MAX_PROJECTION_ROWS", 100)
    monkeypatch.setattr(profiles, "MAX_PROFILE_DIM", 16)
    rows = np.zeros((200, 60), np.float32)
    rows[::2, :5], rows[1::2, -5:] = rng.normal(size=(2, 100, 5))
    projected = profiles.ProfileProjection.fit(rows, rng).transform(rows)
    variances = [projected[start::2].var(axis=0).sum() for start in (0, 1)]
    np.testing.assert_allclose(variances, 5, rtol=0.25)
