"""What more than one part of Sartor needs."""
