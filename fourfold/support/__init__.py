"""Basic types."""
