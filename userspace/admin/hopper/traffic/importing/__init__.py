"""Reads flow matrices and MUD files."""
