"""Keeps a domain, its log and what its nodes have reported."""
