import numpy as np
import pytest
from scipy import sparse, stats
from sklearn.svm import LinearSVC

from ripplecast.models.analysis.baselines import (
    QuintileDiscretizer,
    fit_svm_weights,
    predict_static,
    predict_svm_classes,
    predict_szabo_huberman,
)
from ripplecast.models.analysis.effects import encode_one_hot

COUNTS, BRANDS = np.r_[np.arange(101), 10 * np.arange(101)], np.repeat([0, 2], 101)


def test_baselines_match_naive_loop_over_matured_efforts():
    rng = np.random.default_rng(0)
    observed, brands = rng.poisson(3, 500), rng.choice(4, 500, p=[0.6, 0.3, 0.09, 0.01])
    final, matured_counts = observed + rng.poisson(9, 500), np.maximum(np.arange(500) - 7, 0)
    static = predict_static(observed, final, matured_counts, brands)
    szabo_huberman = predict_szabo_huberman(observed, final, matured_counts)
    for index in range(8, 500):
        matured = slice(matured_counts[index])
        brand_counts = final[matured][brands[matured] == brands[index]][-100:]
        mean_count = brand_counts.mean() if len(brand_counts) else final[matured].mean()
        remaining_fraction = 1 - observed[matured].sum() / final[matured].sum()
        growth = stats.gmean((1 + final[matured]) / (1 + observed[matured]))
        assert static[index] == pytest.approx(observed[index] + remaining_fraction * mean_count)
        assert 1 + szabo_huberman[index] == pytest.approx((1 + observed[index]) * growth)


def test_discretizer_uses_quintiles_of_each_brand():
    discretizer = QuintileDiscretizer(COUNTS, BRANDS)
    quintiles = discretizer.transform(np.array([5, 55, 55, 5000]), np.array([0, 0, 2, 1]))
    assert quintiles.tolist() == [0, 2, 0, 4]
    assert discretizer.inverse_transform(quintiles[:3], np.array([0, 0, 2])).tolist() == [10, 50, 100]


def test_svm_recovers_separable_classes():
    classes = QuintileDiscretizer(COUNTS, BRANDS).transform(COUNTS, BRANDS)
    features = encode_one_hot(classes, 5)
    assert (predict_svm_classes(features, classes, features) == classes).all()


@pytest.mark.parametrize("noise_std", [0.01, 1, 5])
def test_svm_weights_match_liblinear(noise_std):
    rng = np.random.default_rng(0)
    columns = [encode_one_hot(rng.integers(level_count, size=900), level_count) for level_count in (24, 7, 2, 2)]
    features = sparse.hstack(columns, format="csr")
    labels = np.sign(features @ rng.normal(size=35) + rng.normal(0, noise_std, 900))
    reference = LinearSVC(C=0.1, fit_intercept=False, tol=1e-9).fit(features.toarray(), labels)
    np.testing.assert_allclose(fit_svm_weights(features, labels), reference.coef_[0], atol=1e-5)
