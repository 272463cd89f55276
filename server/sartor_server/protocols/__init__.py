"""What requests and answers mean: bytes in, bytes out. No sockets here."""
