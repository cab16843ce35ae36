"""Reads a policy file. docs/policy.md describes the language."""

from hopper.policy.loader import load, parse
from hopper.policy.model import Controller, Group, Policy, Profile, Settings, TimedGrant
from hopper.policy.problems import Note, PolicyError

__all__ = ["Controller", "Group", "Note", "Policy", "PolicyError", "Profile", "Settings", "TimedGrant", "load", "parse"]
