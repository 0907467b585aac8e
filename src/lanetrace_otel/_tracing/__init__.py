"""The callback handler, and one class for each kind of operation that it traces."""
