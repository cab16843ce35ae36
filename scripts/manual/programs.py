"""What a program takes: read from hopper's table of commands, or from a C program's --help."""

import re
import subprocess
from dataclasses import dataclass, field

from hopper.cli import arguments

_OPTION = re.compile(r"(--[a-z][a-z-]*)(?: ([A-Z][A-Z:]+))?")
_PATHS = {"FILE", "DIR", "PLACE", "POLICY", "CAPTURE", "BACKUP"}


@dataclass
class Option:
    """With no names, an operand. With no value, a flag."""

    names: tuple[str, ...]
    value: str
    purpose: str = ""
    optional: bool = False  # its value may be left out

    @property
    def is_path(self) -> bool:
        return self.value in _PATHS


@dataclass
class Command:
    purpose: str
    options: list[Option] = field(default_factory=list)
    usage: str = ""

    @property
    def named(self) -> list[Option]:
        return [option for option in self.options if option.names]

    @property
    def takes_files(self) -> bool:
        return any(option.is_path for option in self.options if not option.names)


@dataclass
class Program:
    name: str
    usage: str
    commands: dict[str, Command] = field(default_factory=dict)
    rows: list[tuple[str, str]] = field(default_factory=list)  # of its --help


def _spell(names: tuple[str, ...], settings: dict[str, object]) -> str:
    value, count = str(settings.get("metavar", "")), settings.get("nargs")
    value += "..." if count in ("*", "+") else ""
    value = f"[{value}]" if count in ("*", "?") else value
    if not names[0].startswith("-"):
        return value
    text = f"{names[0]} {value}".strip()
    return text if settings.get("required") else f"[{text}]"


def hopper() -> Program:
    program = Program("hopper", "hopper COMMAND [OPTION...]")
    for name, (_, purpose, options) in arguments.COMMANDS.items():
        ordered = sorted(options, key=lambda option: option[0][0].startswith("-"))
        command = program.commands[name] = Command(purpose)
        command.usage = " ".join(["hopper", name, *(_spell(*option) for option in ordered)])
        for names, settings in ordered:
            dashed = names if names[0].startswith("-") else ()
            optional = settings.get("nargs") == "?"
            command.options.append(Option(dashed, settings.get("metavar", ""), settings["help"], optional))
    return program


def from_help(path: str) -> Program:
    """Each row is indented, with two spaces or more before its purpose. A deeper indent continues the purpose."""
    text = subprocess.check_output([path, "--help"], text=True)
    head, _, body = text.partition("\n\n")
    program = Program(path.rpartition("/")[2], " ".join(head.split()[1:]))
    for row in re.findall(r"^  (\S.*)", re.sub(r"\n {3,}", "  ", body), re.MULTILINE):
        form, _, purpose = row.partition("  ")
        program.rows.append((form, " ".join(purpose.split())))

    common = []
    for form, purpose in program.rows:
        if form.startswith("-"):
            common += [Option((name,), value, purpose) for name, value in _OPTION.findall(form)]
            continue
        name, *words = form.split()
        command = program.commands.setdefault(name, Command(purpose))
        found = dict(_OPTION.findall(f"{purpose} {form}"))
        command.options += [Option((option,), value) for option, value in found.items()]
        command.options += [Option((), word) for word in words[:1] if word.isupper()]
    for command in program.commands.values():
        command.options += [option for option in common if option.names not in (("--help",), ("--version",))]
    return program
