"""Reads a policy file. docs/policy.md describes the language."""

from hopper.policy.loader import load
from hopper.policy.model import Policy, Settings
from hopper.policy.problems import Note, PolicyError

__all__ = ["Note", "Policy", "PolicyError", "Settings", "load"]
