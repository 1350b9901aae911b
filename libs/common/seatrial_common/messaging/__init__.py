"""NATS JetStream: the FastStream broker, the streams, compare-and-set and leases."""
