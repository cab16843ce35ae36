"""Tells from `--state` which kind of state is meant."""

import os
import re
from pathlib import Path

from hopper.state.place import State
from hopper.state.sqlite.directory import Directory
from hopper.state.store import StateError

# What is surely not meant as a directory, and may hold a password.
_MISTYPED = re.compile(r"://|^\s*postgres(ql)?(:|//)|(^|\s)(host|dbname|password|service)=", re.IGNORECASE)


def state_at(place: str | os.PathLike[str]) -> State:
    if not (url := re.match(r"([a-z][\w+.-]*)://(.*)", text := os.fspath(place), re.IGNORECASE | re.DOTALL)):
        if _MISTYPED.search(text):
            raise StateError(
                "the state looks like a database, and is no URL; write it like postgresql://USER@HOST:5432/DATABASE"
            )
        return Directory(Path(text))
    if url[1].lower() not in ("postgresql", "postgres"):
        raise StateError(f"a state cannot be at a {url[1]}:// URL; give a directory, or a postgresql:// URL")
    try:
        # Only here, so that a directory needs neither library.
        from hopper.state.postgres.database import Database
        from hopper.state.postgres.session import Address
    except ImportError as error:
        raise StateError(
            f"a state in PostgreSQL needs psycopg 3, libpq and msgpack ({str(error).splitlines()[0]}); "
            "on Debian, install python3-psycopg and python3-msgpack"
        ) from None
    return Database(Address(f"postgresql://{url[2]}"))
