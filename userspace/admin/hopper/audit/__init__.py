"""The audit report. `model.Audit` is its data, which `page` and `sheets` write out; docs/report.md describes it."""
