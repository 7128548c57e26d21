"""The real watcher and the real steps, in an imagined world, on a virtual clock."""
