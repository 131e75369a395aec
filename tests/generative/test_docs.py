import numpy as np

from ..test_docs import run_examples


def test_generative_examples():
    namespace = run_examples("docs/generative.md")
    np.testing.assert_allclose(namespace["R"], [[2, 1], [1, 3]], atol=0.25)
    assert namespace["uncertainty"].apart[0, 1:].min() == 1
    assert namespace["latent_graph"].shape == (720, 720)
