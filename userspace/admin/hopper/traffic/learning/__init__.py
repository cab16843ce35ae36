"""Finds flows in captures, and in what nodes report."""
