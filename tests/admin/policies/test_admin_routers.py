"""A host's `router`, from which firmware takes its prefix and its way out."""

import pytest

from support import packed

POLICY = """\
version: 1
domain: plant
hosts:
  sensor: {addresses: [10.0.2.31, "fd00:2::31"], router: ROUTER}
flows: []
"""


def test_it_reaches_the_bundle_and_changes_with_no_rekey(operator):
    operator.apply(POLICY.replace("ROUTER", '[10.0.2.1/24, "fd00:2::1/64"]'))
    assert operator.bundle("sensor").routers == {packed("10.0.2.1"): 24, packed("fd00:2::1"): 64}
    assert "router 10.0.0.1/16" in str(operator.apply(POLICY.replace("ROUTER", "10.0.0.1/16")))
    changed = operator.bundle("sensor")
    assert (changed.routers, len(changed.epochs)) == ({packed("10.0.0.1"): 16}, 1)


@pytest.mark.parametrize(
    ("router", "cause"),
    [
        ("10.0.2.1", "with its prefix length"),
        ("10.0.3.1/24", "no neighbour"),
        ("10.0.2.31/24", "no neighbour"),
        ("[10.0.2.1/24, 10.0.2.2/24]", "second of its family"),
    ],
)
def test_a_wrong_one_is_refused(operator, router, cause):
    assert cause in str(operator.refusal(POLICY.replace("ROUTER", router)))
