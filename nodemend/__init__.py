"""The nodemend program."""
