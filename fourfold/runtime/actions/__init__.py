"""Making tool calls safe."""
