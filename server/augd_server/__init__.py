"""The augd server. Its command line and wire protocol are public; these Python names are internal.

To follow a request, start at `net/service.py`, and go on to `execution/request.py`. It never imports the client.
"""
