"""The errors that users see. Each message is one line that names the cause and, where there is one, the remedy."""


class RipplecastError(Exception):
    """The base class of every expected failure."""


class InvalidInputError(RipplecastError):
    """A file, event or argument is malformed or exceeds a limit."""


class SettingError(InvalidInputError):
    """A setting is unknown or has an invalid value."""


class InsufficientDataError(InvalidInputError):
    """The stored events are too few for the requested fit or score."""


class NotFoundError(RipplecastError):
    """The requested effort, brand, category or state does not exist."""


class StateConflictError(RipplecastError):
    """Stored state is locked, has a newer format, or belongs to another deployment."""


class ChangedSettingError(StateConflictError):
    """A setting differs from the value that stored data depends on."""


class JournalLossError(StateConflictError):
    """Kafka has lost journal blocks. No worker may run until an operator recovers the deployment."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}: stop every worker, keep their state directories, and run `ripplecast recover`")
        self.cause = cause


class ReplayConflictError(StateConflictError):
    """A replay can neither resume nor extend its state directory."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; to start again, replay all the files together with --rebuild")


class StorageError(RipplecastError):
    """Stored state cannot be read or written."""


class CorruptStateError(StorageError):
    """Stored state is damaged."""


class UnavailableError(RipplecastError):
    """A worker or shard cannot respond now. A retry may succeed."""


class BrokerError(UnavailableError):
    """Kafka is unreachable, or rejected a request."""
