"""The sockets: who may connect, what is admitted, and the replies. It all runs on the event loop.

It hands requests to `execution`, and imports that and what lies below.
"""
