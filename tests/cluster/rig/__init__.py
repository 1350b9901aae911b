"""A cluster on loopback: a real control plane, with stand-ins for a node and for the KServe controller."""
