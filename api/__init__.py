"""The Python API: models that take data frames, with their result types and errors."""

from ..core.errors import (
    BrokerError,
    ChangedSettingError,
    CorruptStateError,
    InsufficientDataError,
    InvalidInputError,
    NotFoundError,
    ReplayConflictError,
    RipplecastError,
    SettingError,
    StateConflictError,
    StorageError,
    UnavailableError,
)
from ..models.analysis.poisson_binomial import Audience
from ..streams.analysis.advice import Advice
from ..streams.analysis.audience import ResponderReport
from ..streams.analysis.score import Score
from ..streams.feedback.queries.affinity import Affinity
from ..streams.feedback.queries.brands import BrandReport
from ..streams.feedback.queries.efforts import EffortReport
from ..streams.feedback.queries.forecasts import Answer
from ..streams.feedback.queries.history import History
from ..streams.feedback.queries.users import Reactions
from ..streams.networks.prediction import Prediction
from ..streams.networks.queries import Edge, Neighbours
from ..streams.schema.forecasts import Forecast, KindForecast
from ..streams.schema.utility import CategoryFit, Utility
from ..streams.service.users import User
from .feedback import FeedbackModel, as_frame
from .networks import NetworkModel

__all__ = [
    "Advice",
    "Affinity",
    "Answer",
    "Audience",
    "BrandReport",
    "BrokerError",
    "CategoryFit",
    "ChangedSettingError",
    "CorruptStateError",
    "Edge",
    "EffortReport",
    "FeedbackModel",
    "Forecast",
    "History",
    "InsufficientDataError",
    "InvalidInputError",
    "KindForecast",
    "Neighbours",
    "NetworkModel",
    "NotFoundError",
    "Prediction",
    "Reactions",
    "ReplayConflictError",
    "ResponderReport",
    "RipplecastError",
    "Score",
    "SettingError",
    "StateConflictError",
    "StorageError",
    "UnavailableError",
    "User",
    "Utility",
    "as_frame",
]
