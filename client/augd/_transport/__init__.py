"""Finding or starting a server, and getting jobs there and back."""
