"""`hopper why`: what the policy says of a flow, and what the nodes do with it."""
