"""What the nemesis needs of a site."""

from collections.abc import Mapping

from cluster import Loopback

# The names of two programs.
Link = frozenset[str]


class CuttableSite(Loopback):
    def cut(self, links: Mapping[Link, bool]) -> None:
        """Cuts exactly these links. Where the value is true, connections are reset, and elsewhere they fall silent.

        Clients are never cut off, since a node that they cannot reach cannot give them a wrong answer.
        """
        raise NotImplementedError
