"""The lab's one error."""


class LabError(Exception):
    """The lab could not do what was asked. The message names the cause."""
