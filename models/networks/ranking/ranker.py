"""Trains the audience ranker on a log, and backtests it on the log's last period."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ....core.arrays import Float32Array
from .activity_log import ActivityLog
from .backtest import run_backtest
from .examples import (
    Examples,
    Window,
    average_recent_values,
    build_window,
    compute_sampling_rates,
    forecast_levels,
    list_long_windows,
    list_windows,
    sample_examples,
)
from .features import (
    FIRST_EVIDENCE_FEATURE,
    FIRST_VISIT_FEATURE,
    FIRST_WALK_FEATURE,
    PROFILE_INDEX,
    RECENT_INDEX,
    SHARE_FEATURE,
    FeatureExtractor,
    count_network_groups,
)
from .model import RankerNetwork
from .results import Backtest, RankerParameters

_MIN_CLASS_COUNT = 300  # pairs with a click, and pairs without, that training needs
_POOLED_NETWORKS_NAME = "(all others)"
_MAX_SAMPLED_PAIRS = 2_000_000


def train_ranker(
    log: ActivityLog, end_hour: int, period_hours: int, networks: Mapping[int, str], *, train: bool = True
) -> tuple[RankerParameters, Backtest | None]:
    """Train on the events of `log` before the epoch `end_hour`, for periods of `period_hours`.

    `networks` names, by id, those that get a walk feature. The backtest is None unless two periods follow a click.
    Without `train`, the weights are the fixed defaults.
    """

    def create_extractor(hour: int) -> FeatureExtractor:
        return FeatureExtractor(log, hour, period_hours, list(networks))

    def sample_long_examples(long_windows: Sequence[Window]) -> list[Examples]:
        samples = (sample_examples(create_extractor(window.start_hour), window, rates) for window in long_windows)
        return [sample._replace(weights=np.zeros_like(sample.weights)) for sample in samples]

    windows, backtest = list_windows(log, end_hour, period_hours) if train else [], None
    examples: list[Examples] = []
    if windows:
        long_windows = list_long_windows(log, end_hour, period_hours, windows)
        rates = compute_sampling_rates([*windows, *long_windows])
        examples = [sample_examples(create_extractor(window.start_hour), window, rates) for window in windows[1:]]
        extractor = create_extractor(windows[0].start_hour)
        if examples and windows[0].counts.nnz:
            earlier_windows = list_long_windows(log, windows[0].start_hour, period_hours, windows)
            earlier_examples = examples + sample_long_examples(earlier_windows)
            backtest = _backtest_ranker(extractor, period_hours, windows, earlier_examples, list(networks.values()))
        examples += [sample_examples(extractor, windows[0], rates), *sample_long_examples(long_windows)]
        del extractor
    if is_trained := _has_enough_examples(examples):
        from .training import RankerTrainer  # scikit-learn takes a second to import

        network, levels = RankerTrainer(examples).network, forecast_levels(windows)
        network = _scale_to_windows(network, levels, create_extractor(end_hour), windows)
    else:
        network, levels = _build_default_network(create_extractor(end_hour), period_hours)
    arrays = (network.hidden_weights, network.hidden_biases, network.output_weights)
    hidden_weights, hidden_biases, output_weights = (array.tolist() for array in arrays)
    parameters = RankerParameters(
        hidden_weights,
        hidden_biases,
        output_weights,
        network.output_bias,
        network.calibration,
        levels.tolist(),
        is_trained,
    )
    return parameters, backtest


def load_network(parameters: RankerParameters) -> tuple[RankerNetwork, Float32Array]:
    """Return the network and the levels in `parameters`."""
    hidden_weights, hidden_biases, output_weights, levels = (
        np.array(values, np.float32)
        for values in (
            parameters.hidden_weights,
            parameters.hidden_biases,
            parameters.output_weights,
            parameters.levels,
        )
    )
    network = RankerNetwork(
        hidden_weights, hidden_biases, output_weights, parameters.output_bias, parameters.calibration
    )
    return network, levels


def estimate_mean_scores(extractor: FeatureExtractor, network: RankerNetwork, levels: Float32Array) -> Float32Array:
    """Return each ad set's mean score over the users known to `extractor`, from a sample if they are many."""
    users = np.flatnonzero(extractor.log.first_hours < extractor.end_hour)[: _MAX_SAMPLED_PAIRS // len(levels) + 2000]
    sums = np.zeros(len(levels))
    for _, features in extractor.iter_features(users):
        sums += network.predict_scores(features, levels).sum(axis=0, dtype=np.float64)
    return (sums / max(len(users), 1)).astype(np.float32)


def _has_enough_examples(examples: Sequence[Examples]) -> bool:
    positive_count = sum(np.count_nonzero(part.counts) for part in examples)
    negative_count = sum(len(part.counts) for part in examples) - positive_count
    can_calibrate = any(part.weights @ part.counts for part in examples)
    return can_calibrate and bool(min(positive_count, negative_count) >= _MIN_CLASS_COUNT)


def _backtest_ranker(
    extractor: FeatureExtractor,
    period_hours: int,
    windows: Sequence[Window],
    earlier_examples: Sequence[Examples],
    network_names: list[str],
) -> Backtest:
    if not _has_enough_examples(earlier_examples):
        network, levels = _build_default_network(extractor, period_hours)
        return run_backtest(extractor, windows[0], levels, network, {})
    from .training import RankerTrainer

    trainer, group_count = RankerTrainer(earlier_examples), count_network_groups(len(network_names))
    first_evidence_feature = FIRST_WALK_FEATURE + group_count + FIRST_EVIDENCE_FEATURE
    ablations = {
        name: trainer.refit_without([FIRST_WALK_FEATURE + group, first_evidence_feature + group])
        for group, name in enumerate([*network_names, _POOLED_NETWORKS_NAME][:group_count])
    }
    levels = forecast_levels(windows[1:])
    network = _scale_to_windows(trainer.network, levels, extractor, windows[1:])
    return run_backtest(extractor, windows[0], levels, network, ablations)


def _scale_to_windows(
    network: RankerNetwork, levels: Float32Array, extractor: FeatureExtractor, windows: Sequence[Window]
) -> RankerNetwork:
    """Scale the scores so that the mean user's total is that of the recent `windows`, as features drift over time."""
    total = average_recent_values([max(window.counts.sum(), 1) / len(window.users) for window in windows])
    intercept, rate_weight, saturation_weight = network.calibration
    intercept += float(np.log(total / estimate_mean_scores(extractor, network, levels).sum()))
    return replace(network, calibration=(intercept, rate_weight, saturation_weight))


def _build_default_network(extractor: FeatureExtractor, period_hours: int) -> tuple[RankerNetwork, Float32Array]:
    """Return fixed weights that favour active users and their own ad sets, scaled to the last period's clicks."""
    log = extractor.log
    users = np.flatnonzero(log.first_hours < extractor.end_hour)
    window = build_window(log, extractor.end_hour - period_hours, extractor.end_hour, users)
    _, features = next(extractor.iter_features(np.zeros(1, np.intp)))
    pair_weights, user_weights = np.zeros(len(features.pairs)), np.zeros(len(features.users))
    pair_weights[[RECENT_INDEX, PROFILE_INDEX, SHARE_FEATURE]], pair_weights[FIRST_WALK_FEATURE:] = (0.4, 0.3, 0.2), 0.4
    user_weights[[RECENT_INDEX, FIRST_VISIT_FEATURE + RECENT_INDEX]] = 0.3, 0.4
    weights = np.concatenate([pair_weights, user_weights, np.zeros(len(features.ad_sets)), [1]]).astype(np.float32)
    signs, levels = np.array([1, -1], np.float32), np.log(window.click_rates)
    # The negative bias keeps λ in the range where it is exp z, so that the features multiply.
    network = RankerNetwork(np.outer(weights, signs), np.zeros(2, np.float32), signs, -8.0)
    return _scale_to_windows(network, levels, extractor, [window]), levels
