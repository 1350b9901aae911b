from collections import deque

from seatrial_common.process import ports


def test_a_port_is_not_handed_out_again_while_its_caller_may_be_about_to_bind_it(monkeypatch):
    monkeypatch.setattr(ports, "_UNASSIGNED", range(20000, 20200))
    monkeypatch.setattr(ports, "_handed_out", deque())
    monkeypatch.setattr(ports, "is_free", lambda _: True)
    given = [ports.free_port() for _ in range(1000)]
    assert [port for at, port in enumerate(given) if port in given[at + 1 : at + 100]] == []
