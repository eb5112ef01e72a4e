"""The augd server. Its command line and wire protocol are public; these Python names are internal."""
