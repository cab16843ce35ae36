"""HOPPER's administration tools. The stable API is `layer`, `frames`, `protocol` and `bundle`; the rest is private.

`cli` runs one of the `commands`. A `policy` becomes a `domain` through `transitions`, `store` keeps that, `issuer`
makes each node's `bundle` from it, and `control` delivers those.
"""

__version__ = "0.2.0"
