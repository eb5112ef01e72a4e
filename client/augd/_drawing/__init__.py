"""Making a draw: its random numbers, the builder that transforms add to, and the data that results.

A draw is plain numbers and needs no server. This package may import `_samples` and `_geometry`.
"""
