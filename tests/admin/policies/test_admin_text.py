"""The encodings in which policies, matrices and MUD files are saved."""

import json
from pathlib import Path

import pytest

from hopper.util.text import decode

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
WESTERN = ["plc", "Kühl", "Größe", "pompe à eau", "Kühl 20°C", "Öl €", "„Süd“"]
POLICY = "version: 1\ndomain: plant\nlegacy: [arp]\nhosts: {{{}: {{addresses: 10.0.0.1}}}}\nflows: []\n"
MATRIX = "from;to;port;purpose\r\n10.0.0.1;10.0.0.2;tcp/502;{}\r\n"
FORMS = [POLICY, MATRIX, MATRIX + "10.0.0.1;10.0.0.2;502\r\n" * 300, '{{"ietf-mud:mud": {{"systeminfo": "{}"}}}}']


def read(data):
    warned = []
    return decode(data, lambda line, _: warned.append(line)), warned


@pytest.mark.parametrize("encoding", UNICODE)
def test_unicode_is_read_without_a_word(encoding):
    for text in (form.format(name) for form in FORMS for name in [*WESTERN, "Pumpe→Süd", "冷却", "Насос"]):
        assert read(text.encode(encoding)) == (text, [])


@pytest.mark.parametrize("end", ["", "\n"], ids=["odd", "even"])
def test_windows_1252_is_read_with_a_warning_at_its_line(end):
    for form, line in zip(FORMS, (4, 2, 2, 1), strict=True):
        for name in WESTERN:
            text = form.format(name) + end
            assert read(text.encode("cp1252")) == (text, [line] * (not name.isascii()))


@pytest.mark.parametrize("encoding", UNICODE)
def test_marks_of_editors_are_dropped(encoding):
    assert read(f"{MATRIX}\ufeff{MATRIX}\x1a".encode(encoding)) == (2 * MATRIX, [])


def test_a_mixed_matrix_is_not_read_without_a_word(operator):
    Path("m.csv").write_bytes(MATRIX.format("Kühl").encode() + "10.0.0.1;10.0.0.3;tcp/502;Süd\r\n".encode("cp1252"))
    assert json.loads(operator.run("import m.csv --json").out)["warnings"] == [
        "m.csv:2: warning: the file is not Unicode, so it was read as Windows-1252; check 'KÃ¼hl', and save it as UTF-8"
    ]


def test_a_policy_that_is_not_unicode_gets_the_same_warning(operator):
    Path("p.yaml").write_bytes(POLICY.format("Kühl").encode("cp1252"))
    assert operator.run("check p.yaml").err.startswith(
        "p.yaml:4: warning: the file is not Unicode, so it was read as Windows-1252; check 'Kühl'"
    )
