"""Turns a draw's steps and a sample into jobs for the server, with just the parts of arrays that they read.

Planning goes over the steps twice. Backwards, `reads` finds the box of each array that each step needs. Forwards,
`planner` takes every array through the steps as a `PlannedArray`: on the host, as a lazy view, for as long as only
whole voxels move, and on the device from the first stage that writes it. `runs` emits the stages of spatial steps,
and `effects` and the modules that build on it those of intensity steps.
`dtype_rule` decides dtypes, and `outputs` makes results of what comes back.

Planning reads no voxels, except to find a fill of "min". This package may import `_drawing`, `_samples`, `_geometry`,
and the types in `_transport.jobs`.
"""
