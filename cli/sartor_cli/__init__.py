"""The `sartor` command."""
