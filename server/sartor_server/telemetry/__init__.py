"""What the server reports about its work."""
