"""Boxes of voxels, and maps between grids. Everything here is in three dimensions: an image has Z = 1.

It is NumPy alone, knows nothing of samples, and imports no other package of the client.
"""
