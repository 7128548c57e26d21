"""The commands for people. They talk to the Kubernetes API servers, and never to Redis."""
