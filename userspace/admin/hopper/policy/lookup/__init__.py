"""Looks a few hosts up in a large policy, without reading all of it."""
