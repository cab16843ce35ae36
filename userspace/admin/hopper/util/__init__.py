"""Errors, files and wording, with no knowledge of the protocol."""
