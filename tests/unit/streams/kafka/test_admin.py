from types import SimpleNamespace

from kafka.errors import CoordinatorLoadInProgressError

from ripplecast.streams.kafka.admin import ClusterAdmin


def test_loading_coordinator_is_not_mistaken_for_an_empty_group():
    descriptions = [
        {"error": str(CoordinatorLoadInProgressError("")), "members": []},
        {"error": None, "members": [{"client_id": "worker", "member_assignment": None}]},
    ]
    client = SimpleNamespace(describe_groups=lambda groups: {groups[0]: descriptions.pop(0)})
    assert ClusterAdmin(client).get_group_assignments("group") == {"worker": []}
