"""Captures, flow matrices and MUD files, and the policies that are drafted from them."""
