"""Frames, boxes and maps between grids. Everything here is in three dimensions: an image has Z = 1."""
