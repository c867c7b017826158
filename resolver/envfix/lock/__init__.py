"""Locks: the value, its formats, and the way from a request to a new one.

command.task_for          joins what was typed to what the old lock records, and finds the machines
obtain.obtain             takes the catalog's stack, or else calls
solve.resolve.make_lock   the steps of a solve, which ends as the catalog does, in
assemble.assemble_lock    the lock with its header, which `formats` renders and `on_disk` writes
"""
