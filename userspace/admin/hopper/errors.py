"""The one kind of failure that the command line reports without a traceback."""


class HopperError(Exception):
    """Something the operator can mend. The message is complete and says how."""
