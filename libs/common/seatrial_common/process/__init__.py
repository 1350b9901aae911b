"""What every process needs: a life cycle, signals, probes and HTTP plumbing."""
