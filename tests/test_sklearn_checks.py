import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from disen import CouplingSNE, GraphSmoother, IPGDNClassifier, IPGDNRegressor


def get_expected_failures(estimator):
    failures = {}
    if isinstance(estimator, IPGDNClassifier | IPGDNRegressor):
        reason = (
            "A repeated row changes the scaling and the random holdout; a weight does not."
        )
        for storage in ("dense", "sparse"):
            failures[f"check_sample_weight_equivalence_on_{storage}_data"] = reason
    if isinstance(estimator, IPGDNClassifier):
        failures["check_classifiers_classes"] = (
            "It uses -1, the unlabeled marker, as a class."
        )
    return failures


@pytest.mark.filterwarnings("ignore:perplexity=30 is too large")
@parametrize_with_checks(
    [
        IPGDNClassifier(max_iter=5),
        IPGDNRegressor(max_iter=5),
        CouplingSNE(max_iter=50),
        GraphSmoother(),
    ],
    expected_failed_checks=get_expected_failures,
    xfail_strict=True,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
