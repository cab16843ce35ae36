"""`hopper import`: which column is the real one, and how dates are written."""

import pytest

from hopper.traffic.importing.dates import expiry
from hopper.traffic.importing.ports import Unclear
from support.drafts import Imported

HOSTS = "--host a=10.0.0.1 --host b=10.0.0.2"
SIDE_PORTS = [
    "Port Translation",
    "NAT port",
    "Mapped Port",
    "Port (translated)",
    "Original port",
    "Port on the far box",
]
SIDE_PORTS += ["Translated Service", "xlatePort", "Switch port"]


@pytest.mark.parametrize("title", SIDE_PORTS)
def test_a_side_port_replaces_neither_what_is_permitted_nor_what_is_denied(operator, title):
    table = f"Src,Dst,Services,Action,{title}\na,b,TCP_21,deny,TCP_2121\na,b,tcp/20-21,allow,\na,b,TCP_102,allow,TCP_9"
    found = Imported(operator, table, HOSTS)
    assert found.flows == {("a", "b"): "tcp/20, tcp/102"} and f"not read: {title!r}" in found.warnings


@pytest.mark.parametrize(
    "table",
    [
        "Source,Destination,Port,Port (outside)\na,b,tcp/102,tcp/9",
        "Source,Destination,Port,Destination IP (NAT)\na,b,tcp/102,10.9.9.9",
        "Source,Destination,Port,Mapped destination address\na,b,tcp/102,10.9.9.9",
        "Source,Destination,Port,Destination IP at the vendor\na,10.0.0.2,tcp/102,10.9.9.9",
        "src-address,dst-address,protocol,dst-port,to-addresses,to-ports\na,10.0.0.2,tcp,102,10.9.9.9,9",
        "Original Source,Original Destination,Original Service,Translated Service\na,b,tcp/102,tcp/9",
        "Original,,,Translated,,\nSource,Destination,Port,Source,Destination,Port\na,b,tcp/102,a,10.9.9.9,tcp/9",
    ],
)
def test_other_side_columns_are_named_and_not_read(operator, table):
    found = Imported(operator, table, HOSTS)
    assert found.flows == {("a", "b"): "tcp/102"} and "were not read" in found.warnings


def test_a_guess_and_a_contradiction_are_told(operator):
    found = Imported(operator, "From,To,Service,Port in use\na,b,Modbus,5020", HOSTS)
    assert found.flows == {("a", "b"): "tcp/5020"} and "'Port in use' was taken for the port" in found.warnings
    found = Imported(operator, "From,To,Service,Port,Action\na,b,tcp/21,tcp/9,deny\na,b,tcp/7,tcp/20-21,allow", HOSTS)
    assert found.flows == {("a", "b"): "tcp/20"} and "differ on the port" in found.review["m.csv:3"]


@pytest.mark.parametrize(
    "table",
    [
        "src.ip,dst.ip,svc\n10.0.0.1,10.0.0.2,tcp/102",
        "SRC,DST,PROT,SPT,DPT\na,b,tcp,any,102",
        "SourceAddressPrefix,DestinationAddressPrefix,Protocol,DestinationPortRange\n10.0.0.1/32,10.0.0.2,Tcp,102",
        "From,From port,To,To port\na,any,b,tcp/102",
        "Source IP,Source subnet,Destination,Port\n10.0.0.1,10.0.0.0/24,b,tcp/102",
        "Source,Source subnet,Destination,Port\n10.0.0.1,10.0.0.0/24,b,tcp/102",
        "Source,Source subnet,Destination,Port\na,10.0.0.0/24,b,tcp/102",
        "Source IP,Source mask,Destination,Port\n10.0.0.1,255.255.255.0,b,tcp/102",
    ],
)
def test_usual_headings(operator, table):
    found = Imported(operator, table, HOSTS)
    assert found.flows == {("a", "b"): "tcp/102"} and "not read" not in found.warnings


@pytest.mark.parametrize(
    "titles", ["from_port,to_port", "FromPort,ToPort", "Port start,Port end", "Dst port from,Dst port to"]
)
def test_a_range_of_ports_in_two_columns(operator, titles):
    rows = "a,b,udp,7000,7002\na,b,tcp,22,22\na,b,tcp,80,\nb,a,tcp,2000,60000"
    found = Imported(operator, f"Source,Destination,Protocol,{titles}\n{rows}", HOSTS)
    assert found.flows == {("a", "b"): "tcp/22, tcp/80, udp/7000-7002"} and "1024 ports" in found.left_out["m.csv:5"]


@pytest.mark.parametrize(
    "text",
    [
        "19.03.2031",
        "2031/3/19",
        "19 Mar 2031",
        "March 19th, 2031",
        "3/19/2031",
        "19-Mar-31",
        "Wed, 19 Mar 2031",
        "19. März 2031",
    ],
)
def test_a_date_that_can_mean_one_day(text):
    assert expiry(text, doubts := []) == "2031-03-19" and not doubts


def test_dates_in_rows(operator):
    assert expiry("3/19/2031 6:30 PM", []) == "2031-03-19 18:30"
    assert expiry("19/03/2031 06:30:00 +01:00", []) == "2031-03-19 06:30:00+01:00"
    for text in ("19/03/31", "31.02.2031", "47000", "March 2031", "19.03.2031 25:00"):
        with pytest.raises(Unclear):
            expiry(text, [])
    rows = "a,b,ssh,05/05/2091\na,b,http,05.06.2091\na,b,s7,05/06/2091"
    found = Imported(operator, f"From,To,Service,Expires\n{rows}", HOSTS)
    assert found.flows == {("a", "b"): "tcp/22, tcp/80"} and all(rule.expires for rule in found.policy.rules)
    assert found.review.keys() == {"m.csv:3"} and "as 2091-06-05" in found.review["m.csv:3"]
    assert "2091-05-06 or 2091-06-05" in found.left_out["m.csv:4"]


@pytest.mark.parametrize(("rows", "cause"), [("", "the files have no row"), ("a,nobody,ssh", "1 left out")])
def test_an_empty_policy_has_its_cause(operator, rows, cause):
    assert f"has no flow: {cause}" in Imported(operator, f"From,To,Service\n{rows}", HOSTS).warnings


@pytest.mark.parametrize("row", ["a,b,telnet,discard", "a,b,tcp/23,24,deny"])
def test_a_row_that_may_be_a_denial_marks_what_follows(operator, row):
    found = Imported(operator, f"From,To,Service,Action\n{row}\na,b,tcp/22-23,allow", HOSTS)
    assert found.review == {"m.csv:3": "m.csv:2 may deny some of this"} and "m.csv:2" in found.left_out
