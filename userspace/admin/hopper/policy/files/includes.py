"""Finds and reads the files that a policy includes."""

import glob
import os
import re

from hopper.policy import values
from hopper.policy.files import sections, sources
from hopper.policy.files.sections import Sections
from hopper.policy.problems import Log, Problem, quote
from hopper.util import files
from hopper.util.errors import HopperError

MAX_SIZE = 64 << 20
MAX_FILES = 10_000

_MAX_DEPTH = 16
_WILDCARD = re.compile(r"[*?[]")
# What editors, patch, git and dpkg leave beside a file. No wildcard matches a name that starts with a dot anyway.
_LEFT_BEHIND = re.compile(
    r".*(~|\.(bak|old|orig|rej|save|sw[a-p]|tmp|dpkg-\w+))|#.*#|~\$.*|.*_(BACKUP|BASE|LOCAL|REMOTE)_\d+\..*",
    re.IGNORECASE,
)
_YAML = re.compile(r"\.ya?ml$", re.IGNORECASE)


def read(path: str, log: Log) -> tuple[bytes, Sections]:
    """The source and the sections of the policy that has this main file."""
    reader = _Reader(path, log)
    reader.follow(reader.main, "", [os.path.realpath(path)])
    reader.warn_of_near_misses()
    if len(reader.files) > 1 or "include" in reader.main:
        # A missing file would show again as every name that it has.
        log.stop_on_errors()
    return sources.pack(reader.files), sections.merge(reader.main, reader.others, log)


class _Reader:
    def __init__(self, path: str, log: Log) -> None:
        self._log, self._root = log, os.path.dirname(path)
        self.files = [sources.File("", files.read(path, MAX_SIZE, "policy file", "check that it is the policy"))]
        self.main, self.others = sections.of_main(self.files[0].data, log), list[Sections]()
        self._size, self._seen = len(self.files[0].data), {os.path.realpath(path)}
        self._near: dict[str, tuple[int, str]] = {}

    def follow(self, top: Sections, directory: str, chain: list[str]) -> None:
        """`chain` has the files through which this one was reached, and itself."""
        for item in values.words(top.get("include")):
            with self._log:
                pattern = values.text(item, "include").replace("\\", "/")
                for name in self._matches(pattern, directory, item.line):
                    real = os.path.realpath(self._path(name))
                    if real in chain and not _WILDCARD.search(pattern):
                        raise Problem(item.line, f"{quote(pattern)} leads back to this file; remove one include")
                    if real not in self._seen:
                        self._seen.add(real)
                        self.follow(self._take(name, item.line, len(chain)), os.path.dirname(name), [*chain, real])

    def warn_of_near_misses(self) -> None:
        for name, (line, pattern) in self._near.items():
            if os.path.realpath(self._path(name)) not in self._seen:
                self._log.warn(line, f"{quote(pattern)} leaves out {quote(name)}; if it belongs here, rename it")

    def _path(self, name: str) -> str:
        return os.path.join(self._root, sources.on_disk(name))

    def _matches(self, pattern: str, directory: str, line: int) -> list[str]:
        if re.match("/|~/|[A-Za-z]:/", pattern):
            raise Problem(line, f"{quote(pattern)} holds on one machine only; give the path from this file's directory")
        if not _WILDCARD.search(pattern):
            name = os.path.normpath(os.path.join(directory, pattern))
            if os.path.isdir(self._path(name)):
                raise Problem(line, f"{quote(pattern)} is a directory; write {quote(pattern.rstrip('/') + '/*.yaml')}")
            return [name]
        if not (found := self._glob(pattern, directory)):
            place = os.path.normpath(self._path(directory))
            raise Problem(line, f"no file matches {quote(pattern)}, from {place}; correct it, or remove it")
        for name in self._glob(_YAML.sub(".[yY]*[lL]", pattern), directory):
            if _YAML.search(name):
                self._near.setdefault(name, (line, pattern))
        return found

    def _glob(self, pattern: str, directory: str) -> list[str]:
        whole = sources.on_disk(os.path.join(glob.escape(directory), pattern))
        found = map(sources.from_disk, glob.glob(whole, root_dir=self._root or ".", recursive=True))
        wanted = (name for name in found if not _LEFT_BEHIND.fullmatch(os.path.basename(name)))
        return sorted(os.path.normpath(name) for name in wanted if not os.path.isdir(self._path(name)))

    def _take(self, name: str, line: int, depth: int) -> Sections:
        if not name.isprintable():
            raise Problem(line, f"the name {quote(name)} is not plain text; rename that file")
        if depth > _MAX_DEPTH:
            raise Problem(line, f"includes are nested more than {_MAX_DEPTH} deep; list the files in the main one")
        try:
            data = files.read(self._path(name), MAX_SIZE, "policy file", "leave it out")
        except HopperError as error:
            raise Problem(line, f"cannot include {error}") from None
        self._size += len(data)
        if self._size > MAX_SIZE or len(self.files) > MAX_FILES:
            limit = f"{MAX_SIZE >> 20} MiB or {MAX_FILES:,} included files"
            self._log.error(line, f"with {quote(name)} the policy has more than {limit}; narrow the pattern")
            self._log.stop_on_errors()
        self.files.append(sources.File(name, data))
        self.others.append({})
        with self._log:
            self.others[-1] = sections.of_included(self.files[-1], self.main, self._log)
        return self.others[-1]
