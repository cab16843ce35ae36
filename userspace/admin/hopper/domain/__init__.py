"""A domain in memory, how it changes, and what each node is given. Nothing here touches a disk or a network."""
