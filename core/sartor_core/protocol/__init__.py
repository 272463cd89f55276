"""What the server and its clients must agree on."""
