"""HOPPER's administration tools. The stable API is `layer`, `frames`, `protocol` and `bundle`; the rest is private.

`cli` calls one of the `operations`. A `policy` becomes a `domain`, `state` keeps that, each node's `bundle` is made
from it, and `control` delivers those. pyproject.toml lists the layers.
"""

__version__ = "0.2.0"
