"""The transforms. Each only draws: it adds concrete steps to a `Draft`, and never touches an array."""
