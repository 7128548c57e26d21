"""What can go wrong outside. Each message names the cause and holds no secret."""

from machines.values import Json


class ClusterError(Exception):
    """A request failed, or could not be made."""


class Unreachable(ClusterError):
    """No answer came, so the request may or may not have had its effect."""


class Busy(Unreachable):
    """The provider has the request, and is still at work."""


class MissingSecret(ClusterError):
    """The API server says that there is no such Secret."""


class MissingKey(ClusterError):
    """The Secret exists, without a key that is needed."""


class ApiError(ClusterError):
    """The API server refused. The Status body is kept, since 429 and 404 each have several meanings."""

    def __init__(self, code: int, status: Json, retry_after: float = 0) -> None:
        self.code, self.status, self.retry_after = code, status, retry_after
        remedy = {401: "; check the credentials", 403: "; grant it with RBAC"}.get(code, "")
        super().__init__(f"{status.get('message') or f'HTTP {code}'}{remedy}")

    @property
    def conflict(self) -> bool:
        return self.code == 409
