"""A hash that is the same in every process and release. Keyed draws depend on it, so it never changes."""

from ._forking import preload


def digest(*parts: object) -> int:
    """128 bits that depend on every part and on their number. Parts are values with a stable repr."""
    preload("hashlib")  # on first use: it loads OpenSSL, which would be a quarter of the memory of `import augd`
    import hashlib

    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=16).digest(), "little")
