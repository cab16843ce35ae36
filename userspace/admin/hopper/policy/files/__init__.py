"""The files of a policy: finding them, merging their sections, and keeping them as one source."""
