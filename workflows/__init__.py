"""The watcher, admission, the repair steps and the Redis store."""
