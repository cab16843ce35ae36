"""Timed grants, with real nodes."""

from lab.fleet import CONTROLLER
from lab.machine import wait_until
from support.segment import Segment


def test_traffic_passes_during_a_grant_and_not_after_it(native, tmp_path):
    segment = Segment(native, tmp_path).follow()
    domain = segment.domain

    def grant(*words):
        return domain.json("grant", *words, "--reason", "repair")["grant"]["number"]

    assert not segment.passes("laptop", "scada", 5001)
    wide = grant("laptop", "scada", "udp/any", "--for", "2h")
    grant("laptop", "plc", "udp/5002", "--for", "1h", "--wait")
    assert segment.passes("laptop", "scada", 5001) and segment.passes("laptop", "plc", 5002)

    # The vendor's machine hears of nothing from here on, and keeps its keys.
    segment.kill("laptop")
    domain.json("grant", "--end", str(wide))
    last = grant("laptop", "plc", "udp/5002", "--for", "3s")
    assert wait_until(lambda: all(segment.nodes[name].show()["serial"] >= last for name in ("scada", "cell")), 20)
    segment.kill(CONTROLLER)
    assert not segment.passes("laptop", "scada", 5001)
    assert wait_until(lambda: not segment.passes("laptop", "plc", 5002), 20)
    for node, receiver in (("scada", "scada"), ("cell", "plc")):
        assert segment.nodes[node].drops()["revoked"] and segment.passes("laptop", receiver, 5000)
    assert not any(entry["action"].startswith("rekey") for entry in domain.json("log")["entries"])
