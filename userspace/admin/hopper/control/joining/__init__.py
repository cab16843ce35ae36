"""The controller's side of joining. docs/joining.md gives the bytes."""
