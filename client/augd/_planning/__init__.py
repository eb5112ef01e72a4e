"""Turns drawn steps and a sample into a job for the server, with just the parts of arrays that it reads."""
