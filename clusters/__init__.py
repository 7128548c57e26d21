"""Adapters for the outside systems: Kubernetes, etcd, providers, and one module per target."""
