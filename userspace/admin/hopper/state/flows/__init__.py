"""The history of traffic: what the nodes have counted, and since when. The controller posts it on the board."""

from hopper.state.flows.history import History, PairUse, RuleUse, Use, read, total

__all__ = ["History", "PairUse", "RuleUse", "Use", "read", "total"]
