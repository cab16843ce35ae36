"""hopper report: its page, its CSV files, and what it refuses to overwrite."""

import csv
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

from hopper.audit import picture, tables
from support.generated_plant import policy

DEMO = (Path(__file__).parents[3] / "examples/hydro-plant.yaml").read_text()
MARKUP = "</text></svg><script>alert(1)</script>"
HOSTILE = f"""
version: 1
domain: "<b>&amp;"
hosts:
  "{MARKUP}": {{addresses: [10.0.0.1], zone: "\\"><img src=x>"}}
  "=1+1": {{addresses: [10.0.0.2], zone: "@Süd", stage: tag}}
  "משאבה": {{addresses: [10.0.0.3], zone: "-泵"}}
services: {{"<i>": tcp/80}}
flows:
  - {{from: "{MARKUP}", to: "=1+1", services: ["<i>"], reason: "safe\\u202Eexe.txt {{{{ 7*7 }}}}"}}
  - {{from: "=1+1", to: "משאבה", services: [ping], reason: "+a;=b\\r\\n@c;\\t\\"-d"}}
legacy: [arp]
"""


class Page(HTMLParser):
    def __init__(self, path="report.html"):
        super().__init__()
        self.tags, self.attributes, self.texts, self.source = set(), [], [], Path(path).read_text()
        self.feed(self.source)
        self.svg = ElementTree.fromstring(re.search("<svg.*</svg>", self.source, re.DOTALL)[0])

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data)


def written(operator, text, options="-o report.html"):
    Path("p.yaml").write_text(text)
    return json.loads(operator.run(f"report p.yaml --json {options}").out)


def rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_page_stands_alone_and_holds_no_key(operator):
    operator.apply(DEMO)
    assert "Wrote report.html: 9 devices, 5 flows" in operator.run("report --state state").out
    page = Page()
    assert not page.tags & {"script", "link", "img", "iframe", "object"}
    assert "url(" not in page.source and "@import" not in page.source
    targets = {f"#{value}" for name, value in page.attributes if name == "id"}
    assert {value for name, value in page.attributes if name in ("href", "src")} <= targets
    assert {"moving the gate", "sluice-plc", "10.0.2.21", "field-routers"} <= set(page.texts)
    assert "This report cannot tell which flows are used." in page.texts

    everything = page.source + operator.run("report --state state --csv --json").out
    everything += "".join(path.read_text() for path in Path("report").iterdir())
    keys = [key for epoch in operator.json("keys --reveal")["epochs"] for key in epoch["root_keys"]]
    assert keys and not any(key in everything for key in keys)


def test_the_demo_plants_conduits(operator):
    data = written(operator, DEMO)
    assert {(one["from_zone"], one["to_zone"]): (one["services"], one["pairs"]) for one in data["conduits"]} == {
        ("control", "control"): (["mqtt"], 1),
        ("control", "office"): (["printing"], 2),
        ("control", "dam"): (["modbus", "ping"], 1),
        ("office", "control"): (["scans"], 1),
        ("dam", "control"): (["mqtt", "telemetry"], 2),
    }
    for flow in data["flows"]:
        assert f"reason: {flow['reason']}" in DEMO.splitlines()[flow["line"] - 1]
    assert "modbus, ping from control" in ["".join(one.itertext()) for one in Page().svg.iter("text")]


def test_names_and_reasons_stay_text_on_the_page(operator):
    written(operator, HOSTILE)
    page = Page()
    assert not page.tags & {"script", "img"}
    assert {MARKUP, "<b>&amp;", '"><img src=x>', "<i>", "safe[U+202E]exe.txt {{ 7*7 }}"} <= set(page.texts)
    assert "\u202e" not in page.source and "<bdi>משאבה</bdi>" in page.source


def test_names_and_reasons_stay_text_in_a_spreadsheet(operator):
    written(operator, HOSTILE, "--csv -o out")
    assert {path.stem for path in Path("out").iterdir()} == set(tables.TABLES)
    assert [row["zone"] for row in rows("out/devices.csv")] == ['"><img src=x>', "'@Süd", "'-泵"]
    assert rows("out/flows.csv")[0]["reason"].startswith("safe[U+202E]")
    for path in Path("out").iterdir():
        assert path.read_bytes().startswith(b"\xef\xbb\xbf")
        for delimiter in ",;":
            for row in csv.reader(path.read_text("utf-8-sig").splitlines(), delimiter=delimiter):
                assert not any(re.match(r"\s*[-=+@]|[\t\r]", cell) for cell in row)


@pytest.mark.parametrize("options", ["-o x.csv", "--csv -o x.csv"])
def test_one_csv_file_has_the_flows(operator, options):
    assert written(operator, DEMO, options)["files"] == ["x.csv"]
    assert [row["ports"] for row in rows("x.csv")][:2] == ["tcp/502, ping", "tcp/1883"]


def test_json_alone_writes_nothing(operator):
    Path("p.yaml").write_text(DEMO)
    assert json.loads(operator.run("report p.yaml --json").out)["files"] == []
    assert [path.name for path in Path().iterdir()] == ["p.yaml"]


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("p.yaml -o p.yaml", "would replace a policy"),
        ("--state state -o policy.txt", "would replace a policy"),
        ("p.yaml --capture c.pcap -o c.pcap", "would replace its capture"),
        ("--state state -o state/state.db", "belongs to the domain's state"),
        ("p.yaml -o state/changes.log", "belongs to the domain's state"),
        ("p.yaml -o link", "not a regular file"),
        ("p.yaml --csv -o p.yaml", "not a directory"),
        ("p.yaml -o nowhere/x.html", "No such file or directory"),
        ("p.yaml --capture p.yaml", "not a pcap"),
        ("", "give a POLICY file, or --state"),
        ("other.yaml --state state", "is for domain 'other'"),
    ],
)
def test_refusals_change_no_file(operator, command, problem):
    operator.apply(DEMO)
    Path("policy.txt").write_text(DEMO)
    Path("other.yaml").write_text(DEMO.replace("domain: hydro-plant", "domain: other"))
    Path("c.pcap").write_bytes(b"a capture")
    Path("link").symlink_to("state/state.db")

    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = files()
    assert problem in operator.run(f"report {command}", 1).err
    assert files() == before


@pytest.mark.parametrize(("lines", "cells", "devices"), [(22, 2, 300), (22, 27, 3050), (120, 1, 876)])
def test_large_plants_stay_small_and_no_mark_hides_another(operator, lines, cells, devices):
    data, page = written(operator, policy(lines, cells)), Page()
    assert len(data["devices"]) == len(data["reach"]) == devices
    assert {one["name"] for one in data["devices"]} <= set(page.texts)
    assert len(page.source) < 1200 * devices
    _, _, width, height = map(float, page.svg.get("viewBox").split())
    assert width <= picture.WIDTH and height < 1200
    stops = [one.find("text") for one in page.svg.iter("g") if one.get("class", "").startswith("stop")]
    places = {(float(one.get("x")), float(one.get("y"))) for one in stops}
    assert len(places) == len(stops) and (lines > 22 or len(stops) == len(data["conduits"]))
    assert all(abs(x - u) >= 18 or abs(y - v) >= 18 for x, y in places for u, v in places - {(x, y)})


@pytest.mark.parametrize(
    ("count", "entry", "basis", "zones"),
    [
        (2, "addresses: [10.0.0.{at}]", "host", ["h1", "h2"]),
        (20, "addresses: [10.0.0.{at}], groups: [g{odd}]", "group", ["g1", "g0"]),
        (20, "addresses: [10.0.{odd}.{at}]", "network", ["10.0.1.0/24", "10.0.0.0/24"]),
        (20, "addresses: [10.0.0.{at}]", "service", ["serves nothing", "serves tcp/502"]),
    ],
)
def test_with_no_zones_something_stands_in(operator, count, entry, basis, zones):
    hosts = "".join(f"  h{at}: {{{entry.format(at=at, odd=at % 2)}}}\n" for at in range(1, count + 1))
    data = written(operator, f"version: 1\ndomain: d\nhosts:\n{hosts}flows: {{From: h1, TO: h2, service: tcp/502}}")
    assert (data["zoned_by"], [one["name"] for one in data["zones"]]) == (basis, zones)
    assert [[one["from_zone"], one["to_zone"]] for one in data["conduits"]] == [zones]
    assert "The policy has no zones. In their place" in Page().source
