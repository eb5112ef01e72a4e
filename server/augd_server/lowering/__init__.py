"""Turns validated jobs into kernel launches and the table of records that they read."""
