"""Terminal views of edges, neighbours and users."""

from typing import TYPE_CHECKING

from ..output import print_line, print_table

if TYPE_CHECKING:
    from ...streams.networks.queries import Edge, Neighbours
    from ...streams.service.users import User

_MAX_PREDICTED_SHARES = 10


def print_edge(edge: Edge) -> None:
    """Print the weight of `edge` in each network."""
    subject = f"{edge.user_id} and {edge.peer_id}{_format_window(edge)}"
    if edge.weights:
        print_table(subject, ("network", "weight"), edge.weights.items())
    else:
        print_line(f"No network links {subject}.")


def print_neighbours(result: Neighbours) -> None:
    """Print one table of neighbours per network in `result`."""
    window = _format_window(result)
    for network, degree in result.degrees.items():
        rows = [(peer.user_id, peer.weight) for peer in result.neighbours if peer.network == network]
        print_table(f"{len(rows):,} of {degree:,} neighbours in {network}{window}", ("user", "weight"), rows)
    if not result.degrees:
        print_line(f"{result.user_id} has no neighbours{window}.")


def print_user(user: User, ad_set_field: str) -> None:
    """Print the clicks, predicted shares and reaction times of `user`. `ad_set_field` is the ad set column's header."""
    print_line(f"{user.user_id} made {user.clicks:,} click{'s' * (user.clicks != 1)}{_format_window(user)}.")
    if user.counts:
        rows = [(ad_set, count, user.shares[ad_set]) for ad_set, count in user.counts.items()]
        print_table("Clicks", (ad_set_field, "clicks", "share"), rows)
    if prediction := user.prediction:
        title = f"Largest predicted shares, for {prediction.period_days:,.0f} days from {prediction.as_of}"
        print_table(title, ("of", "share"), list(prediction.shares.items())[:_MAX_PREDICTED_SHARES])
    if reactions := user.reactions:
        row = reactions.n, reactions.sum_s / reactions.n, reactions.shrunk_fit.shape, reactions.shrunk_fit.scale_s
        print_table("Reaction times to posts", ("reactions", "mean (s)", "Gamma shape", "Gamma scale (s)"), [row])


def _format_window(result: Edge | Neighbours | User) -> str:
    return f" from {result.since} to {result.until}" if result.since and result.until else ""
