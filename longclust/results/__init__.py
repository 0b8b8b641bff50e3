"""The result of a clustering: its dataset, diagnostics and summary."""
