"""Shows an evaluation or a comparison: in the terminal, and as an HTML page."""
