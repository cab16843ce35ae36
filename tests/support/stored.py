"""Giving a node or a board the files that a release has stored, from the present folder."""

from pathlib import Path

from support.cortex_m import Board


def put_back(node, pattern):
    for file in Path().glob(pattern):
        node.write(f"/var/lib/hopper/{file.name}", file.read_bytes())


def restarted_board():
    board, files = Board(), filter(Path.is_file, Path("firmware").rglob("*"))
    board.settings = {f"hopper/{file.relative_to('firmware')}": file.read_bytes() for file in files}
    assert board.restart() is None
    return board
