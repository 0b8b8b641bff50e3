"""Reports of a result: a format-independent list of parts, rendered as HTML or as Word."""
