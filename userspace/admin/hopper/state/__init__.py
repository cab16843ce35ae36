"""Keeps a domain, its log and what its nodes have reported. `State` is the way to all of them."""

from hopper.state.place import State
from hopper.state.places import state_at
from hopper.state.store import Installation, Store

__all__ = ["Installation", "State", "Store", "state_at"]
