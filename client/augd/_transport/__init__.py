"""Finds or starts a server, and gets requests there and back. It knows only jobs and bytes, and calls nobody back.

A job is one sample's plan, and a request is several jobs. A `Session` sends one call's requests over a connection that
it borrows from the process's `pool`. `request` says when one is sent again, and `memory` where its arrays can lie.
"""
