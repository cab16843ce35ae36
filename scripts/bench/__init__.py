"""`make bench`: the verifier and the module beside their peers. docs/performance.md explains each measurement."""

from lab import ROOT

BUILT = f"{ROOT}/build/bench"
