"""The part of a store that one caller may read. The rest does not exist for it."""

from typing import NamedTuple

_OF_A_ZARR_GROUP = ("zarr.json", ".zgroup", ".zattrs")


class Reach(NamedTuple):
    """Paths from the store's root, each with all that is in it.

    With "era5.zarr/t", the root seems to hold only the folder era5.zarr, and that only t.
    """

    paths: tuple[str, ...]

    def covers(self, path: str) -> bool:
        return any(not each or f"{path}/".startswith(f"{each}/") for each in self.paths)

    def shows(self, path: str, *, is_folder: bool = True) -> bool:
        """What it covers, and the folders on the way there."""
        return self.covers(path) or (is_folder and self._leads_through(path))

    def needs(self, path: str) -> bool:
        """The documents of a Zarr group on the way, which say how its arrays are read and labelled."""
        folder, _, name = path.rpartition("/")
        return name in _OF_A_ZARR_GROUP and self._leads_through(folder)

    def finds(self, path: str, *, is_folder: bool = True) -> bool:
        """By its own name, and not by a link."""
        return self.shows(path, is_folder=is_folder) or (not is_folder and self.needs(path))

    def may_find(self, path: str) -> bool:
        """Asked before the store is, so that nothing about what is hidden can show, not even a fault."""
        return self.shows(path) or self.needs(path)

    def _leads_through(self, folder: str) -> bool:
        return any(not folder or each.startswith(f"{folder}/") for each in self.paths)


EVERYTHING = Reach(("",))
