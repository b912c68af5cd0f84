"""The stored results of training the ranker. They are public, so field names are fixed. None holds a user id."""

import msgspec


class RankerParameters(msgspec.Struct):
    """A `RankerNetwork` as plain values, with the level that it expects for each ad set."""

    hidden_weights: list[list[float]]
    hidden_biases: list[float]
    output_weights: list[float]
    output_bias: float
    calibration: tuple[float, float, float]
    levels: list[float]
    is_trained: bool
    """False if the weights are the fixed defaults, because training is off or the log had too few clicks."""


class MethodResult(msgspec.Struct):
    """How well one way of ranking found the users who clicked."""

    average_precision: float
    """The mean over the ad sets."""
    reach: list[float]
    """For each audience size: the share of the (user, ad set) pairs with a click that the audiences contain."""


class PopulationResult(msgspec.Struct):
    """The results for all users, or for those with no earlier click in the ad set."""

    clickers: int
    """The number of (user, ad set) pairs with a click."""
    sizes: list[int]
    """The audience sizes, in users for each ad set."""
    methods: dict[str, MethodResult]


class NetworkContribution(msgspec.Struct):
    """The ranker's average precision on all users, divided by that after refitting without `network`, minus 1."""

    network: str
    gain: float


class CalibrationBin(msgspec.Struct):
    """The predicted and the actual clicks of one tenth of the (user, ad set) pairs. Decile 10 has the top scores."""

    decile: int
    predicted: float
    actual: float


class Backtest(msgspec.Struct):
    """A ranker trained on the events before `since`, judged until `until` on the `users` known by then."""

    since: str
    until: str
    users: int
    sampled: bool
    """Whether the results are estimated from a sample of the users."""
    populations: dict[str, PopulationResult]
    networks: list[NetworkContribution]
    calibration: list[CalibrationBin]
