"""The history: turns, and what keeps them within a context window."""
