"""Writes a policy, or additions to one, from what `learn` and `import` have found."""
