"""What carries requests. Each transport turns one into a `Call` for the engine."""
