"""The path that every call takes: admit, decode, batch, run and count."""
