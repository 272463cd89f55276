"""What faces a person: the terminal, pages and output files. Only commands import it."""
