"""Reading the samples that users bring, and handing them back in the same form.

An entry is one array or table of a sample, and its target says how it is treated. This package may import `_geometry`.
"""
