"""Who shares a server, with no I/O."""

from hypothesis import given
from hypothesis import strategies as st

from seatrial_common.contract.hardware import BUILT_IN
from seatrial_common.contract.results import QuantizeResult
from seatrial_deployer.servers import Server, Servers
from seatrial_runtimes.specs import service_spec, workload_of
from tests.support.services import submission

ARTIFACT = QuantizeResult(artifact_uri="s3://b/a/", commit=None, profile="s0", source_bytes=2, bytes=1)


def founded_by(name, **fields):
    accepted = submission(name, uid=name, **fields)
    return Server.of(
        service_spec(accepted, workload_of(accepted, 1, "deploy"), BUILT_IN["gpu"], ARTIFACT), "key", "gpu"
    )


@given(st.lists(st.tuples(st.sampled_from(["join", "leave", "sweep"]), st.integers(1, 4))))
def test_a_run_has_one_server_and_keeps_it_and_an_empty_one_is_never_joined(steps):
    group, hosts, gone = Servers(key="key"), {}, set()
    for verb, number in steps:
        own = founded_by(f"model_v{number}")
        empty = [server for server in group.servers if not server.runs]
        if verb == "join" and number not in gone:
            group = group.joined_by(own, own.config)
            assert group.joined_by(own, own.config) == group
            hosts.setdefault(own.runs[0], group.serving(own.runs[0]).name)
            assert all(server in group.servers for server in empty)
        elif verb == "leave":
            group = group.left_by(own.runs[0])
            gone.add(number)
            hosts.pop(own.runs[0], None)
        elif empty:
            group = group.without(empty[0])
        assert {run: server.name for server in group.servers for run in server.runs} == hosts
        assert len(set(hosts.values())) <= 1


def test_a_run_that_needs_more_than_a_server_was_started_with_gets_its_own():
    group = Servers(key="key")
    for number, best_of in enumerate([4, 2, 8, 8], 1):
        own = founded_by(f"model_v{number}", reward_repo="org/reward", generation_params={"best_of": best_of})
        group = group.joined_by(own, own.config)
    adapter = founded_by("model_v5", reward_repo="org/reward")
    group = group.joined_by(adapter, adapter.config.model_copy(update={"max_adapter_rank": 8}))
    assert [(server.name, len(server.runs)) for server in group.servers] == [
        ("model-v1", 2),
        ("model-v3", 2),
        ("model-v5", 1),
    ]
