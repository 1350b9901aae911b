"""A commit of a Hub repo, with the names of its files."""

from seatrial_common.contract.base import Record

_MAX_PATH_BYTES = 20_000
"""A job's input holds up to three listings, in an environment variable, which Linux limits to 128 KiB."""


class Listing(Record):
    """A pinned commit with its files' paths, which are kept because some mirrors cannot list a repo by commit."""

    commit: str
    paths: list[str] | None = None
    """From the top of the repo. If None, the reader has to find out which files the commit has."""
    private: bool = True

    def for_folder(self, subfolder: str | None) -> "Listing":
        """Return a listing that is small enough to store: of that folder and the top of the repo, or of no paths."""
        paths = [path for path in self.paths or () if path.rpartition("/")[0] in ("", subfolder)]
        listing = self.model_copy(update={"paths": paths})
        if self.paths is None or len(listing.model_dump_json().encode()) > _MAX_PATH_BYTES:
            return self.model_copy(update={"paths": None})
        return listing


Revision = str | Listing | None
"""A branch, tag or commit that someone named, a commit that Seatrial pinned, or None for the default branch."""


def pinned(commit: str | None, listing: Listing | None = None) -> Listing | None:
    """Return the revision that reads that commit again. A folder has no commit."""
    return listing or (Listing(commit=commit) if commit else None)
