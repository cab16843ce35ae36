"""The rules of each command. An operation returns a typed result or raises HopperError, and prints nothing."""
