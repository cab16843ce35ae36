"""`make demo`: the hydro plant of examples/hydro-plant.yaml, in a QEMU guest."""
