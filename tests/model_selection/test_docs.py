import numpy as np

from ..test_docs import run_examples


def test_scikit_learn_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = run_examples("docs/scikit-learn.md")
    assert namespace["search"].best_params_ == {"estimator__network__n_layers": 3}
    assert np.mean(namespace["predictions"] == namespace["classes"]) > 0.9
    for name in ("accuracy", "scores", "baseline_scores"):
        assert np.mean(namespace[name]) > 0.85, name
    assert namespace["r2_scores"].mean() > 0.6
    assert len(namespace["study"].trials) == 4
