"""Turns a draft into a policy that is known to be valid, and hands it to the operator."""

import gc
import os
import re
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hopper.policy import Policy, PolicyError, parse
from hopper.policy.files import sources
from hopper.suites import SEALED_SUITE
from hopper.traffic.drafting import editing
from hopper.traffic.drafting.draft import Draft, Item, Remark
from hopper.traffic.drafting.editing import Editor, one_line, scalar
from hopper.traffic.drafting.sections import Additions
from hopper.util.errors import HopperError
from hopper.util.files import write_secret

_SKELETON = """\
# Drafted by hopper {command}. Read every flow before you apply it, first those that are marked.
version: 1
domain: {domain}
crypto: {{suite: {suite}}}
# In a running plant, add your forwarders and start with:
# stage: observe
services:
hosts: {{}}
networks:
delegates:
multicast:
flows: []
legacy:
"""
# Finding what the policy's reader refuses takes a parse for each guess. This many characters are about a minute.
_PARSING_BUDGET = 30_000_000


class Drafted(NamedTuple):
    """`file` names the policy, and `written` is where it went. It has a `diff` if it adds to an existing one."""

    file: str
    written: Path | None
    text: str
    diff: str | None
    added: dict[str, int]
    is_empty: bool
    review: list[Remark]
    draft: Draft
    packets: int | None


class Output:
    """Made before the work starts, so that a wrong option costs no wait."""

    def __init__(
        self, command: str, base: Policy | None, domain: str | None, path: Path | None, force: bool, read: Iterable[str]
    ) -> None:
        self._base, self._path = base, None if path == Path("-") else path
        if base and domain not in (None, base.domain):
            raise HopperError(f"{base.file} is for the domain {base.domain!r}; leave out --domain")
        if self._path and self._path.exists():
            if any(os.path.exists(name) and self._path.samefile(name) for name in read):
                raise HopperError(f"{self._path}: this is one of the files to read; give -o another")
            if base and any(
                self._path.resolve() == Path(base.places.path(one)).resolve() for one in base.places.included
            ):
                raise HopperError(f"{self._path}: {base.file} includes this file; give -o another")
            if not force:
                raise HopperError(f"{self._path}: exists; give -o another name, or --force to replace it")
        if self._path and not self._path.parent.is_dir():
            raise HopperError(f"{self._path}: no such directory; give -o a file in one that exists")
        self._file = base.file if base else str(self._path or "policy.yaml")
        skeleton = _SKELETON.format(command=command, domain=scalar(domain or "plant"), suite=SEALED_SUITE)
        self._old = _text_of(base) if base else skeleton
        try:
            self._parse(self._old)
        except PolicyError as error:
            raise HopperError(f"--domain: {error.notes[0].message}") from None
        self._editor = Editor(self._old, self._file)
        self._budget = _PARSING_BUDGET

    def deliver(self, draft: Draft, packets: int | None = None) -> Drafted:
        items = self._valid(draft, [], draft.items)
        additions = Additions(draft, items)
        sections = additions.sections()
        text = self._editor.adding(sections)
        if not self._base:
            text = re.sub(r"(?m)^\w+:\n(?! )", "", text)
            notes = [f"#   {one_line(str(remark))}\n" for remark in draft.left_out]
            text += "".join(["\n# Left out:\n", *notes]) * bool(notes)
        if self._path:
            _write(self._path, text)
            if self._base and self._base.places.included and not self._path.parent.samefile(Path(self._file).parent):
                draft.warnings.append(
                    f"warning: {self._path} finds the files that it includes only beside {self._file}"
                )

        review = additions.review()
        review += [Remark(one.place, str(one), doubt) for one in items for doubt in dict.fromkeys(one.review)]
        counts = {section: len(sections[section]) for section in ("hosts", "networks", "flows", "legacy")}
        change = editing.diff(self._old, text, self._file) if self._base else None
        return Drafted(self._file, self._path, text, change, counts, not items, review, draft, packets)

    def _valid(self, draft: Draft, good: list[Item], rest: Sequence[Item]) -> list[Item]:
        """`good`, and as much of `rest` as the policy's reader and the policy's own tests accept beside it."""
        if not rest or not (refusal := self._refusal(draft, [*good, *rest])):
            return [*good, *rest]
        # The refusal's traceback holds a whole parsed policy in a cycle.
        gc.collect()
        if len(rest) == 1 or self._budget < 0:
            for item in rest:
                cause = "the policy would be invalid" + " with this or a flow near it" * (len(rest) > 1)
                draft.leave_out(item.place, item, f"{cause}: {refusal}")
            return good
        half = len(rest) // 2
        return self._valid(draft, self._valid(draft, good, rest[:half]), rest[half:])

    def _refusal(self, draft: Draft, items: list[Item]) -> str | None:
        text = self._editor.adding(Additions(draft, items).sections())
        self._budget -= len(text) + (len(self._base.source) - len(self._old) if self._base else 0)
        try:
            self._parse(text)
        except PolicyError as error:
            return error.notes[0].message
        return None

    def _parse(self, text: str) -> None:
        """As the main file, beside those that the policy includes."""
        data = text.encode(errors="replace")
        parse(sources.with_main(self._base.source, data) if self._base else data, self._file, time.time())


def _text_of(policy: Policy) -> str:
    data = sources.unpack(policy.source)[0].data
    try:
        if b"\0" not in data:
            return data.decode()
    except UnicodeDecodeError:
        pass
    raise HopperError(f"{policy.file}: only UTF-8 can be patched; save the policy as that, and give it with --policy")


def _write(path: Path, text: str) -> None:
    os.umask(mask := os.umask(0o077))
    mode = path.stat().st_mode & 0o777 if path.exists() else 0o666 & ~mask
    write_secret(path, text.encode())
    path.chmod(mode)
