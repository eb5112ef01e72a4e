def as_saved_today(path):
    """A file of format 1 that leaves out no default which has changed."""
    return path.read_text().replace('"format": 1', '"format": 2')
