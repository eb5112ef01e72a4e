"""The public transforms. Each checks its arguments when it is built, and adds concrete steps to a `DrawBuilder`.

An intensity transform also names its effect, which plans those steps. Nothing here talks to a server. Pickles of
users' subclasses name these modules, so one that moves is listed in `_stored`. This package may import `_planning`,
`_drawing`, `_samples` and `_geometry`.
"""
