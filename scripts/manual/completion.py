"""Completion for bash and zsh. Neither runs the program, so both answer at once."""

import re
import shlex

from manual.programs import Option, Program

_BASH = """\
# Made by scripts/manual.
_{name}() {{
	local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD - 1]}} options= takes=
	case ${{COMP_WORDS[1]}} in
{cases}
	esac
	if ((COMP_CWORD == 1)); then
		options='{commands} --version' takes=
	fi
	COMPREPLY=()
	if [[ $takes == DIR || $takes == FILE && $word != -* ]]; then
		compopt -o filenames 2>/dev/null
		mapfile -t COMPREPLY < <(compgen "$([[ $takes == DIR ]] && echo -d || echo -f)" -- "$word")
	elif [[ $takes != TEXT ]]; then
		mapfile -t COMPREPLY < <(compgen -W "$options --help" -- "$word")
	fi
}}
complete -F _{name} {name}
"""

_ZSH = """\
#compdef {name}
# Made by scripts/manual.
if ((CURRENT == 2)); then
	local -a commands=({commands})
	_describe command commands
	return
fi
shift words
((CURRENT--))
case $words[1] in
{cases}
esac
"""


def _kind(option: Option) -> str:
    return "DIR" if option.value in ("DIR", "PLACE") else "FILE" if option.is_path else "TEXT"


def bash(program: Program) -> str:
    cases = []
    for name, command in program.commands.items():
        names = " ".join(spelling for option in command.named for spelling in option.names)
        cases += [f"\t{name})", f"\t\toptions='{names}' takes={'FILE' * command.takes_files}", "\t\tcase $before in"]
        for option in command.named:
            if option.value and not option.optional:
                cases.append(f"\t\t{' | '.join(option.names)}) takes={_kind(option)} ;;")
        cases.append("\t\tesac ;;")
    return _BASH.format(name=program.name, commands=" ".join(program.commands), cases="\n".join(cases))


def _zsh_option(name: str, option: Option) -> str:
    purpose, value = (re.sub(r"([][:])", r"\\\1", text) for text in (option.purpose, option.value))
    action = {"DIR": "_files -/", "FILE": "_files", "TEXT": " "}[_kind(option)]
    return (
        f"*{name}"
        + (f"[{purpose}]" if purpose else "")
        + (f"{':' * option.optional}:{value}:{action}" if value else "")
    )


def zsh(program: Program) -> str:
    cases = []
    for name, command in program.commands.items():
        specs = [_zsh_option(spelling, option) for option in command.named for spelling in option.names]
        specs += ["--help", "*:file:_files" if command.takes_files else "*:name:()"]
        cases.append(f"{name}) _arguments : {shlex.join(specs)} ;;")
    commands = shlex.join(f"{name}:{command.purpose}" for name, command in program.commands.items())
    return _ZSH.format(name=program.name, commands=commands, cases="\n".join(cases))
