"""The memory behind `augd.share`: arrays that other processes map in place of copying.

`pools` packs them into a few files, and frees each with its last holder. `arrays` sends them to spawned processes, and
`in_place` says which the server may read. This package imports only `_forking` and `_system`.
"""
