"""The states of an assigned shard, and the transitions that are allowed between them.

    OPENING ──▶ RESTORING ──▶ RUNNING
                   ▲ │           │
                   │ ▼           │
                SUSPENDED ◀──────┘

These three open states can also go to OPENING, if the journal was trimmed past the shard's offset, or to FAILED.
Every state can go to CLOSED.
"""

from enum import Enum, auto


class ShardState(Enum):
    """The state of a `ShardTask`. Only a RUNNING shard serves queries."""

    OPENING = auto()
    """The state store is being opened, from the local disk or a snapshot."""
    RESTORING = auto()
    """The shard is processing blocks, and has not reached its recovery target."""
    RUNNING = auto()
    """The shard has reached its recovery target, and is processing blocks."""
    SUSPENDED = auto()
    """A rebalance started. Blocks are still processed, but another worker may have advanced the shard meanwhile."""
    FAILED = auto()
    """A block failed, so the memory may be ahead of the disk. No further block is processed."""
    CLOSED = auto()
    """The shard was released. This state is final."""


OPEN_STATES = frozenset({ShardState.RESTORING, ShardState.RUNNING, ShardState.SUSPENDED})

_EXIT_STATES = frozenset({ShardState.OPENING, ShardState.FAILED, ShardState.CLOSED})
ALLOWED_TRANSITIONS: dict[ShardState, frozenset[ShardState]] = {
    ShardState.OPENING: frozenset({ShardState.RESTORING, ShardState.CLOSED}),
    ShardState.RESTORING: _EXIT_STATES | {ShardState.RUNNING, ShardState.SUSPENDED},
    ShardState.RUNNING: _EXIT_STATES | {ShardState.SUSPENDED},
    ShardState.SUSPENDED: _EXIT_STATES | {ShardState.RESTORING},
    ShardState.FAILED: frozenset({ShardState.CLOSED}),
    ShardState.CLOSED: frozenset(),
}


def validate_transition(current: ShardState, target: ShardState) -> None:
    """Raise `RuntimeError` unless a shard may go from `current` to `target`."""
    if target not in ALLOWED_TRANSITIONS[current]:
        raise RuntimeError(f"illegal shard state transition from {current.name} to {target.name}")
