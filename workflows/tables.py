"""The watcher's snapshots of one kind of object, and indexes over them."""

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Generic, TypeVar, cast

from clusters.errors import ClusterError
from clusters.feed import Changed, Listed, Lost, News
from machines.snapshots import Snapshot

S = TypeVar("S", bound=Snapshot)
K = TypeVar("K", bound=Hashable)


class Table(Generic[S]):
    def __init__(self, changed: Callable[[S | None, S | None], None], stirred: Callable[[], None]) -> None:
        """`changed` gets each object's old and new snapshot if they differ; `stirred`, that the view came or went."""
        self.items: dict[tuple[str, str], S] = {}
        self.listed = False
        self.served = True
        self.server = ""
        """The API server that was last listed."""
        self.listing = False
        """True while `changed` is being told of a list, which does not say when things happened."""
        self.trouble: ClusterError | None = None
        self._changed, self._stirred, self._cursor = changed, stirred, 0

    def get(self, namespace: str, name: str) -> S | None:
        return self.items.get((namespace, name))

    def take(self, news: News) -> None:
        if isinstance(news, Changed):
            self._cursor = int(news.item.version)
            if not self._outdated(news.item):
                self._put((news.item.namespace, news.item.name), None if news.deleted else cast(S, news.item))
            return
        before = (self.listed, self.served, self.server, str(self.trouble))
        if isinstance(news, Listed):
            fresh = {(item.namespace, item.name): cast(S, item) for item in news.items}
            self.listing = True
            for key in [*(key for key in self.items if key not in fresh), *fresh]:
                self._put(key, fresh.get(key))
            self.listing, self.listed, self.served, self.trouble = False, True, news.served, None
            self._cursor, self.server = int(news.version), news.server
        else:
            self.trouble = news.error if isinstance(news, Lost) else None
        if before != (self.listed, self.served, self.server, str(self.trouble)):
            self._stirred()

    def absorb(self, item: Snapshot) -> None:
        """The answer to a write of our own, which usually comes before the watch tells of it."""
        if int(item.version) > self._cursor and not self._outdated(item):
            self._put((item.namespace, item.name), cast(S, item))

    def refresh(self, item: Snapshot) -> None:
        """Like `absorb`, but adds nothing: the table may have been listed from another server since the write."""
        if (known := self.get(item.namespace, item.name)) and known.uid == item.uid:
            self.absorb(item)

    def _outdated(self, item: Snapshot) -> bool:
        known = self.get(item.namespace, item.name)
        return known is not None and int(known.version) > int(item.version)

    def _put(self, key: tuple[str, str], new: S | None) -> None:
        old = self.items.get(key)
        if old and (new is None or new.uid != old.uid):  # a new object with an old name inherits nothing
            del self.items[key]
            self._changed(old, None)
            old = None
        if new:
            self.items[key] = new
            if new != old:
                self._changed(old, new)


class MultiIndex(Generic[K, S]):
    """Snapshots grouped by each of their keys. Keys that are empty or None are left out."""

    def __init__(self, keys: Callable[[S], Iterable[K | None]]) -> None:
        self._keys = keys
        self._groups: dict[K, dict[str, S]] = {}

    def __getitem__(self, key: K) -> Collection[S]:
        return self._groups[key].values() if key in self._groups else ()

    def any_of(self, keys: Iterable[K]) -> Collection[S]:
        return {item.uid: item for key in keys for item in self[key]}.values()

    def update(self, old: S | None, new: S | None) -> None:
        for key in self._keys(old) if old else ():
            if old and key and key in self._groups:
                self._groups[key].pop(old.uid, None)
                if not self._groups[key]:
                    del self._groups[key]
        for key in self._keys(new) if new else ():
            if new and key:
                self._groups.setdefault(key, {})[new.uid] = new


class Index(MultiIndex[K, S]):
    """Snapshots grouped by one key."""

    def __init__(self, key: Callable[[S], K | None]) -> None:
        super().__init__(lambda item: (key(item),))
