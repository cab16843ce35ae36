"""The control plane's part of the benchmark: a large domain, and the channel beside TLS."""
