"""The judges that decide whether a reply is safe: one interface, implemented by classifiers and by endpoints."""
