"""Who holds which keys: the plan for forwarders, the subsets of a group, and the control epochs."""
