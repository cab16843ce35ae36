"""`hopper import`: flow matrices and MUD files."""

import csv
import json
import zipfile
from pathlib import Path

import openpyxl
import pytest
from openpyxl.styles import Font
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from hopper.traffic.importing.ports import Services, Unclear
from support.drafts import Imported

SAMPLES = Path(__file__).parent / "samples"
MATRIX = (SAMPLES / "matrix.csv").read_text(encoding="utf-8")
ROWS = list(csv.reader(MATRIX.splitlines()))
FLOWS = {
    ("SCADA", "PLC Süd"): "tcp/502",
    ("SCADA", "PLC Nord"): "tcp/102, tcp/4840",
    ("PLC Süd", "Historian"): "udp/5000-5003",
    ("Laptop", "PLC Nord"): "tcp/44818",
    ("SCADA", "internet"): "tcp/443",
}
MUD = (SAMPLES / "level-sensor.json").read_text()
HOSTS = "--host a=10.0.0.1 --host b=10.0.0.2 --host c=10.0.0.3"
STRUCK = "struck out, wholly or in part"
PEERS = "--device sensor=10.0.3.1 --host broker.example.com=10.0.1.30 --host my-controller=10.0.1.10"


def joined(separator):
    return "\r\n".join(separator.join(row) for row in ROWS)


@pytest.mark.parametrize(
    "contents",
    [
        MATRIX,
        joined(";").encode("cp1252"),
        joined("\t").encode("utf-16"),
        ("sep=;\nPlant, north; flows, 2026\n;;;\n\n" + joined(" ; ").replace("\r\n", "\n;;;\n")).encode("utf-8-sig"),
        MATRIX.replace("TCP", "tcp").replace("allow", "ALLOW").replace("Source", "SRC").replace("502", "502.0"),
        f"Source,Export of the firewall\n{MATRIX}".replace("10.0.1.10", "\uff110.0.1.10\u200b"),
        MATRIX.replace("Action", "Verdict").replace("Source IP", "Source IP in the plant"),
        MATRIX.replace(",".join(ROWS[0]), "Quelle,Quell-IP,Ziel,Ziel-IP,Protokoll,Zielport,Aktion,Zweck"),
        MATRIX.replace(",".join(ROWS[0]), "Source,,Destination,,,,,\nName,IP,Name,IP,Protocol,Port,Action,Purpose"),
    ],
)
def test_a_list_however_it_was_saved(operator, contents):
    found = Imported(operator, contents)
    assert found.flows == FLOWS and len(found.left_out) == 1 and len(found.review) == 2
    assert "needs a gateway" in found.review[""] and "narrowed to Internet" in found.warnings
    assert found.policy.rules[0].reason == "Polling of levels"


@pytest.mark.parametrize(
    ("cells", "services"),
    [
        (("", "TCP 80, 443; UDP 161", ""), "tcp/80 tcp/443 udp/161"),
        (("", "80, 443/tcp, 161/udp", ""), "tcp/80 tcp/443 udp/161"),
        (("TCP/UDP", "53", ""), "tcp/53 udp/53"),
        (("", "", "tcp & udp 53"), "tcp/53 udp/53"),
        (("17", "5000 \u2013 5003", ""), "udp/5000-5003"),
        (("Modbus TCP", "", ""), "tcp/502"),
        (("OPC UA", "4841", ""), "tcp/4841"),
        (("", "", "Modbus (502), EtherNet/IP\nIEC 60870-5-104"), "tcp/502 tcp/44818 tcp/2404"),
        (("TCP", "44,818", ""), "tcp/44818"),
        (("TCP", "80,443", ""), "tcp/80 tcp/443"),
        (("TCP", "any", ""), "tcp/any"),
        (("TCP", "DNS (53)", ""), "tcp/53"),
        (("TCP/UDP", "Modbus (502), SNMP (161)", ""), "tcp/502 udp/161"),
        (("ICMP", "-", ""), "ping ping"),
        (("GOOSE", "", ""), "goose"),
        (("TCP", "", ""), None),
        (("TCP", "", "our tool"), None),
        (("any", "any", ""), None),
        (("", "7001", ""), None),
        (("TCP", "12,345", ""), None),
        (("TCP", "80.443", ""), None),
        (("TCP", ">1023", ""), None),
        (("TCP", "not 23", ""), None),
        (("TCP", "any except 23", ""), None),
        (("TCP", "1024-65535", ""), None),
        (("TCP", "70000", ""), None),
    ],
)
def test_services_in_cells(cells, services):
    if services:
        assert " ".join(map(str, Services({}).read(*cells))) == services
    else:
        with pytest.raises(Unclear):
            Services({}).read(*cells)


def test_what_cannot_be_expressed_is_listed_by_row(operator):
    rows = {
        "a,b,123,udp/123,allow,": "source port",
        "10.9.0.9-10.9.0.1,b,,tcp/80,allow,": "lower address first",
        "a,239.0.0.0/8,,tcp/80,allow,": "no address for a network",
        "a,updates.example.com,,tcp/80,allow,": "--host 'updates.example.com=ADDRESS'",
        "a,b,,tcp/80,disabled,": "switched off",
        "a,b,,tcp/80,pending,": "'pending'",
        "a,b,,tcp/80,allow,01/02/2027": "may be 2027-01-02 or 2027-02-01",
        ",b,,tcp/80,allow,": "source is empty",
        "a,10.0.0.300,,tcp/80,allow,": "invalid address",
        "a,a,,tcp/80,allow,": "to itself only",
        "a,b,,tcp/80,allow,,443": "more cells than the header",
    }
    found = Imported(operator, "\n".join(["from,to,source port,service,status,valid until", *rows]), HOSTS)
    assert not found.flows
    for number, cause in enumerate(rows.values(), 2):
        assert cause in found.left_out[f"m.csv:{number}"]


def test_what_differs_from_its_row_is_marked(operator):
    rows = "10.0.0.1-2,c,,102,,\nc,a,>1023,tcp/22,<-,\nb,a,,udp/514,one-way,Mondays\nb,c,,s7,one-way,"
    found = Imported(operator, f"from,to,src port,port,direction,schedule\n{rows}", HOSTS)
    assert found.flows == {("a", "c"): "tcp/22, tcp/102", ("b", "c"): "tcp/102", ("b", "a"): "udp/514"}
    assert ("a", "b") not in found.replies
    assert all(word in found.warnings for word in ("TCP needs replies", "has no protocol", "permits any", "'schedule'"))


@pytest.mark.parametrize(
    ("table", "services", "doubt"),
    [
        ("Source,Port,Destination,Port,Protocol\na,any,b,502,TCP", "tcp/502", None),
        ("To,IP,Port,From,IP,Port\nb,10.0.0.2,tcp/502,a,10.0.0.1,any", "tcp/502", None),
        ("From,To,Port (source),Port (destination),Protocol\na,b,any,502,TCP", "tcp/502", None),
        ("From,To,TCP,UDP\na,b,102,", "tcp/102", None),
        ("From,To,TCP ports,Ports (UDP)\na,b,80,502", "tcp/80, udp/502", None),
        ("From,To,TCP,UDP,Port\na,b,,x,502", "udp/502", None),
        ("From,To,Protocol,TCP port\na,b,UDP,502", "udp/502", None),
        ("From,To,TCP,UDP,Action\na,b,23,23,deny\na,b,22-23,22-23,allow", "tcp/22, udp/22", None),
        ("From,To,Service\na,b,ssh\nTO,FROM,SERVICE\nb,a,http", "tcp/22, tcp/80", None),
        ("From,To,Protocol,Port,Application\na,b,TCP,any,Modbus", "tcp/502", "narrowed to that of modbus"),
        ("From,To,Protocol,Port\na,b,Modbus TCP,any", "tcp/502", "narrowed"),
        ("From,To,Protocol,Port,Application\na,b,TCP,any,our tool", "tcp/any", "any port was permitted"),
        ("From;To;Protocol;Port\na;b;TCP, UDP;80, 161", "tcp/80, tcp/161, udp/80, udp/161", "taken for both"),
        ("From,To,Service\na,b,S7 1500", "tcp/1500", "taken for a port"),
        ("From,To,Protocol\na,b,102", "ip/102", "meant as a port"),
        ("From;From IP;To;Service\nd, e;10.0.0.1;b;ssh", "tcp/22", "more names than addresses"),
    ],
)
def test_a_row_permits_what_it_says_or_is_marked(operator, table, services, doubt):
    found = Imported(operator, table, HOSTS)
    assert found.flows.pop(("a", "b")) == services and (not found.flows or services == "ip/102")
    assert doubt in found.review["m.csv:2"] if doubt else not found.review


@pytest.mark.parametrize(
    "cells", ["all except 10.0.0.1;", "10.0.0.0/30, not a;", ";! 10.0.0.1", "a;not 10.0.0.1", "10.0.0.1 to 10.0.0.3;"]
)
def test_an_address_among_words_is_not_taken_by_itself(operator, cells):
    found = Imported(operator, f"From;From IP;To;Service\n{cells};b;ssh", HOSTS)
    assert not found.flows and list(found.left_out) == ["m.csv:2"]


@pytest.mark.parametrize(
    "table",
    [
        "From,To,Protocol,Local port,Remote port\na,b,TCP,any,502",
        "From,To,Protocol,Port,Port\na,b,TCP,any,502",
        "From,To,Service,Action\na,b,icmp,deny\na,b,icmp/13,allow",
        "From,To,Service,Action,Direction\na,b,ssh,deny,sideways\na,b,ssh,allow,",
    ],
)
def test_what_is_unclear_permits_nothing(operator, table):
    found = Imported(operator, table, HOSTS)
    assert not found.flows and len(found.left_out) == table.count("\n")


def test_sides_of_several_hosts(operator):
    rows = "10.0.0.1 and 10.0.0.3,,b,ssh\nNot-Aus (10.0.0.4),Cell,b,http\n,Cell,a,http"
    found = Imported(operator, f"From,From zone,To,Service\n{rows}", HOSTS)
    assert found.flows.keys() == {("a", "b"), ("c", "b"), ("Not-Aus", "b"), ("Not-Aus", "a")}
    assert found.review == {"m.csv:4": "the row names no host in Cell, so the whole zone was taken"}


def test_a_port_that_is_struck_out_among_others(operator):
    book = openpyxl.Workbook()
    for row in (["From", "To", "Service"], ["a", "b", "ssh, telnet"], ["a", "c", "ssh, http"]):
        book.active.append(row)
    book.save("plain.xlsx")
    # As Excel saves it, with the texts in a part of their own.
    words = {"telnet": "<strike/>", "http": '<strike val="0"/>'}
    texts = "".join(f"<si><r><t>ssh,</t></r><r><rPr>{words[word]}</rPr><t>{word}</t></r></si>" for word in words)
    part = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/></Types>'
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("m.xlsx", "w") as rich:
        rich.writestr("xl/sharedStrings.xml", f'<sst xmlns="{SHEET_MAIN_NS}">{texts}</sst>')
        for name in {*plain.namelist()} - {"xl/sharedStrings.xml"}:
            text = plain.read(name).decode().replace("</Types>", part)
            for at, word in enumerate(words):
                text = text.replace(f'"inlineStr"><is><t>ssh, {word}</t></is>', f'"s"><v>{at}</v>')
            rich.writestr(name, text)
    found = Imported(operator, None, HOSTS, "m.xlsx")
    assert found.flows == {("a", "c"): "tcp/22, tcp/80"} and found.left_out == {"m.xlsx[Sheet]:2": STRUCK}


def test_a_denial_takes_its_part_from_later_rows(operator):
    rows = [
        "a,c,tcp,23,deny",
        "10.0.0.2/31,any,udp,,deny",
        '"a, b",c,tcp,22-24,allow',
        "a,c,tcp,any,allow",
        "b,a,udp,161,allow",
        "a,b,udp,161,allow",
        "a,b,any,any,deny",
        "any,any,any,any,deny",
    ]
    found = Imported(operator, "\n".join(["from,to,protocol,port,action", *rows]), HOSTS)
    assert found.flows == {("a", "c"): "tcp/22, tcp/24", ("b", "c"): "tcp/22-24", ("a", "b"): "udp/161"}
    assert [found.left_out[f"m.csv:{row}"][-7:] for row in (4, 5, 6)] == ["m.csv:2", "m.csv:2", "m.csv:3"]
    assert found.review == {"m.csv:7": "m.csv:8 denies some of this"}


@pytest.mark.parametrize(("corner", "way"), [("From \\ To", 1), ("to/from", -1), ("", 1)])
def test_a_grid(operator, corner, way):
    grid = f'Flows of cell 1\n{corner};a;b;d (10.0.0.4)\na;-;"Modbus\nTCP 80";x\nc;udp/514;;no\n'
    found = Imported(operator, grid, HOSTS)
    assert found.flows == {("a", "b")[::way]: "tcp/80, tcp/502", ("c", "a")[::way]: "udp/514"}
    assert "names no service" in found.left_out["m.csv:3"] and ("taken for senders" in found.warnings) == (not corner)


def test_a_workbook(operator):
    book = openpyxl.Workbook()
    flows, hosts, old = book.active, book.create_sheet("Hosts"), book.create_sheet("Old")
    rows = [["Cell 1"], [], ["From", "To", "Protocol", "Port"], ["a", "b", "TCP", 502.0], [None, "c", 6, 102]]
    for row in [*rows, ["cell", "a", "UDP", "514"], ["b", "c", "TCP", 23]]:
        flows.append(row)
    flows.merge_cells("A1:D1")
    flows.merge_cells("A4:A5")
    flows["D7"].font = Font(strike=True)
    for row in (
        ["Device", "IP address", "Zone"],
        ["a", "10.0.0.1"],
        ["b", "10.0.0.2", "Cell"],
        ["c", "10.0.0.3", "cell"],
    ):
        hosts.append(row)
    for row in (["From", "To", "Service"], ["10.0.0.8", "10.0.0.9", "ssh"]):
        old.append(row)
    old.sheet_state = "hidden"
    book.save("m.xlsx")
    found = Imported(operator, None, name="m.xlsx")
    assert found.flows == {("a", "b"): "tcp/502", ("a", "c"): "tcp/102", ("b", "a"): "udp/514", ("c", "a"): "udp/514"}
    assert found.left_out == {"m.xlsx[Sheet]:7": STRUCK, "m.xlsx[Old]": "it is hidden; give --sheet to read it"}
    assert list(Imported(operator, None, "--sheet old", "m.xlsx").flows.values()) == ["tcp/22"]
    assert "did you mean 'Hosts'" in operator.run("import m.xlsx --sheet host", 1).err

    with zipfile.ZipFile("m.xlsx") as plain, zipfile.ZipFile("wide.xlsx", "w") as wide:
        for name in plain.namelist():
            wide.writestr(name, plain.read(name).replace(b"A4:A5", b"A4:XFD1048576"))
    assert "more than 2,000,000 cells" in operator.run("import wide.xlsx", 1).err
    with zipfile.ZipFile("m.xlsx", "a", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb:
        bomb.writestr("padding", bytes(65 << 20))
    assert "unpacks to more than 64 MiB" in operator.run("import m.xlsx", 1).err


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (b"a,b\n1,2\n", "no header"),
        (b"from,to\na,b\n", "no column of services"),
        (b'from,to,port,note\na,b,ssh,"x\na,b,http,y\nb,a,http,"z"\n', "f:2: a quote is not closed"),
        (b"PK\3\4 and no more", "cannot be read as a workbook"),
        (b"\xd0\xcf\x11\xe0\0\0", "save a workbook as xlsx"),
        (b'{"a": \n}', "f:2: invalid JSON"),
        (b'{"a": ' * 100_000, "invalid JSON"),
        (b'{"a": 1}', "no MUD file"),
        (MUD.encode(), "--device 'level-sensor=ADDRESS'"),
    ],
    ids=range(10),
)
def test_files_that_are_refused(operator, contents, cause):
    Path("f").write_bytes(contents)
    assert cause in operator.run("import f", 1).err


def as_in_the_drafts(text):
    for new, old in {
        ":acls": ":access-lists",
        '"aces"': '"access-list-entries"',
        '"type"': '"acl-type"',
        '"forwarding": "accept"': '"permit": [null]',
        '-port": {"operator": "eq", "port"': '-port-range": {"lower-port"',
        '"tcp": {': '"ietf-mud:tcp-acl": {',
        "ietf-acldns:": "ietf-acl-dnsname:",
    }.items():
        assert new in text
        text = text.replace(new, old)
    return text


@pytest.mark.parametrize("spell", [str, as_in_the_drafts])
def test_a_mud_file(operator, spell):
    found = Imported(operator, spell(MUD), PEERS, "s.json")
    assert found.flows == {
        ("sensor", "broker.example.com"): "tcp/80, tcp/8883",
        ("sensor", "my-controller"): "tcp/80",
        ("sensor", "anywhere"): "tcp/80",
        ("my-controller", "sensor"): "tcp/502",
        ("sensor", "host-10-0-1-20"): "tcp/80, udp/514",
    }
    assert "udp" not in found.replies["host-10-0-1-20", "sensor"]
    assert not found.left_out and found.review.keys() == {"", "s.json[out]:anywhere"}


def test_no_list_of_a_mud_file_is_lost_unsaid(operator):
    assert (
        "no 'aces'" in Imported(operator, MUD.replace('"aces"', '"rules"', 1), PEERS, "s.json").left_out["s.json[out]"]
    )
    Path("s.json").write_text(MUD.replace('"in"', '"out"'))
    assert "two lists have the same name" in operator.run(f"import s.json {PEERS}", 1).err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"destination-port": {"operator": "neq", "port": 23}}, "'neq'"),
        ({"destination-port": {"operator": "gte", "port": 1024}}, "at most 1024 ports"),
        ({"source-port": {"port": 4000}}, "source port"),
        ({"flags": "syn"}, "'flags'"),
        ({"ietf-mud:direction-initiated": "to-device"}, "no entry that became a flow"),
        ({"destination-port": [1]}, "no number"),
        (None, "denied before"),
    ],
)
def test_a_mud_entry_is_never_widened(operator, change, cause):
    described = json.loads(MUD)
    entries = described["ietf-access-control-list:acls"]["acl"][0]["aces"]["ace"]
    if change:
        entries[0]["matches"]["tcp"] |= change
    else:
        denied = {"tcp": {"destination-port": {"lower-port": 8000, "upper-port": 9000}}}
        entries.insert(0, {"name": "no", "matches": denied, "actions": {"forwarding": "drop"}})
    found = Imported(operator, json.dumps(described), PEERS, "s.json")
    assert cause in found.left_out["s.json[out]:publish"]
    assert found.flows["sensor", "broker.example.com"] == "tcp/80" and ("my-controller", "sensor") in found.flows
