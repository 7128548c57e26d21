"""Text from users and clusters, made safe to show."""


def plain(text: object) -> str:
    """One line in which control characters, and so terminal escapes, are spelled out instead of obeyed."""
    if (words := str(text)).isprintable():
        return words
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in words)
