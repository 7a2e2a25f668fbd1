"""The service as one of several workers, on NATS JetStream.

Only `layout` and `subjects` can be imported without nats-py.
"""
