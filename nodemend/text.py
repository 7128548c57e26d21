"""Text from users and clusters, made safe to show."""


def plain(text: object) -> str:
    """One line in which control characters, and so terminal escapes, are spelled out instead of obeyed."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))
