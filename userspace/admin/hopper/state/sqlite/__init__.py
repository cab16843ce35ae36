"""A state that is a directory: SQLite files and a change log."""
