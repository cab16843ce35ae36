"""The controller, which keeps the nodes in step with the state directory. docs/controller.md describes it."""
