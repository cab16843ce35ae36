"""Man pages, put together in Markdown and converted by lowdown."""

import re
import subprocess
from pathlib import Path

from hopper import __version__
from manual.programs import Program

_SECTIONS = {"hopper": 1, "hopper-policy": 5, "hopperctl": 8, "hopperd": 8}


def _item(term: str, text: str) -> str:
    return f"{term}\n: {text or '-'}\n\n"


def _table(match: re.Match[str]) -> str:
    """A terminal is too narrow for a table of sentences, so each row becomes an item."""
    heads, _, *rows = ([cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in match[0].splitlines())
    items = []
    for term, first, *more in rows:
        rest = [f"({head}: {cell})" for head, cell in zip(heads[2:], more, strict=True) if cell]
        items.append(_item(term, " ".join([first, *rest])))
    return "".join(items)


def _link(match: re.Match[str]) -> str:
    text, page = match[1], match[2].partition("#")[0]
    return f"{text} ({page})" if page and page != text else text


def excerpt(page: str, heading: str = "") -> str:
    """What stands under a second-level heading in docs/, or the whole page."""
    text = Path("docs", page).read_text().partition("\n")[2]
    if heading:
        if not (found := re.search(rf"^## {heading}\n(.*?)(?=^## |\Z)", text, re.MULTILINE | re.DOTALL)):
            raise SystemExit(f"docs/{page} has no section '{heading}', which scripts/manual puts in a man page")
        text = found[1]
    text = re.sub(r"\[([^][]+)\]\(([^()]+)\)", _link, text)
    text = re.sub(r"^## (.*)", lambda match: f"# {match[1].upper()}", text, flags=re.MULTILINE)
    return re.sub(r"(^\|.*\n)+", _table, text, flags=re.MULTILINE).replace("\n### ", "\n## ")


def _plain(text: str) -> str:
    return re.sub(r"([][*_<\\])", r"\\\1", text)


def reference(program: Program) -> str:
    text = f"# SYNOPSIS\n\n`{program.usage}`\n\n# {'COMMANDS' if program.commands else 'OPTIONS'}\n\n"
    if program.rows:
        return text + "".join(_item(f"`{form}`", _plain(purpose)) for form, purpose in program.rows if purpose)
    for name, command in program.commands.items():
        text += f"## {name}\n\n`{command.usage}`\n\n{_plain(command.purpose[0].upper() + command.purpose[1:])}.\n\n"
        for option in command.options:
            text += _item(f"`{' '.join([', '.join(option.names), option.value]).strip()}`", _plain(option.purpose))
    return text


def write(folder: Path, name: str, purpose: str, body: str) -> None:
    section = _SECTIONS[name]
    others = ", ".join(f"**{other}**({number})" for other, number in _SECTIONS.items() if other != name)
    package = "hopper-node" if section == 8 else "hopper-admin"
    text = f"# NAME\n\n{name} - {purpose}\n\n{body}\n\n# SEE ALSO\n\n{others}\n\n"
    text += f"Pages that end in .md are in `share/doc/{package}`, under `/usr` or wherever HOPPER is installed.\n"
    facts = {"title": name.upper(), "section": section, "source": f"HOPPER {__version__}"}
    command = ["lowdown", "-s", "-Tman", "--out-no-smarty", "--parse-no-metadata", "--parse-no-super"]
    try:
        page = subprocess.check_output([*command, *(f"-M{k}={v}" for k, v in facts.items())], input=text.encode())
    except FileNotFoundError:
        raise SystemExit("The man pages need lowdown: run 'make deps'") from None
    # A terminal has no font for code. Hyphens in it would not survive being copied.
    page = re.sub(rb"\\f\(?C[RB]?", rb"\\fB", page)
    (folder / f"{name}.{section}").write_bytes(re.sub(rb"(?m)^\.TH .*\n", rb"\g<0>.nh\n.ad l\n", page))
