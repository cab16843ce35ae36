"""Usage: python -m manual FOLDER, from the top of the tree, once the node's programs are built."""

import sys
from pathlib import Path

from manual import completion, programs
from manual.pages import excerpt, reference, write

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
hopper = programs.hopper()
hopperctl, hopperd = programs.from_help("build/bin/hopperctl"), programs.from_help("build/bin/hopperd")

for program in (hopper, hopperctl):
    (folder / f"{program.name}.bash").write_text(completion.bash(program))
    (folder / f"_{program.name}").write_text(completion.zsh(program))

for program, purpose in (
    (hopperctl, "load a HOPPER node's keys, and show what it passes and drops"),
    (hopperd, "keep a HOPPER node's keys and programs in place"),
):
    write(folder, program.name, purpose, f"{reference(program)}# DESCRIPTION\n{excerpt('setup.md', program.name)}")
write(folder, "hopper-policy", "who may reach whom in a HOPPER domain", f"# DESCRIPTION\n{excerpt('policy.md')}")
# Last, since make takes it to stand for all.
write(folder, "hopper", "turn a network policy into keys, and keep the nodes in step", reference(hopper))
