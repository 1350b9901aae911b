import shutil
import subprocess
import sys

import pytest

from seatrial_common.storage.store import Store
from seatrial_models.digests import entry_of
from seatrial_predictor.artifact import fetch_artifact
from seatrial_predictor.cache import FileCache
from tests.support.artifacts import quantize
from tests.support.serving import opened


@pytest.fixture
def fetch(store, models, tmp_path_factory, tmp_path, monkeypatch):
    """Gives the artifact's folder, and the names of the files that came from S3."""
    uri = quantize(models / "tiny", store.uri("cached/")).artifact_uri
    monkeypatch.setenv("SEATRIAL_ARTIFACT_CACHE", str(tmp_path / "cache"))
    asked, download = [], Store.download
    monkeypatch.setattr(Store, "download", lambda *given: asked.append(given[1].rpartition("/")[2]) or download(*given))

    def fetch():
        asked.clear()
        return fetch_artifact(uri, tmp_path_factory.mktemp("scratch"), lambda _: None), list(asked)

    return fetch


async def test_the_next_predictor_fetches_only_the_manifest_and_what_is_damaged(fetch):
    fetch()
    folder, asked = fetch()
    assert asked == ["manifest.json"]
    (folder / "config.json").write_text("{}")
    folder, asked = fetch()
    assert asked == ["manifest.json", "config.json"]
    async with opened(folder) as predictor:
        assert await predictor.engine.is_healthy()


@pytest.mark.parametrize("trouble", ["too small", "no folder"])
def test_a_cache_that_cannot_take_the_files_is_passed_by(fetch, trouble, tmp_path, monkeypatch):
    if trouble == "too small":
        monkeypatch.setenv("SEATRIAL_ARTIFACT_CACHE_SIZE", "1")
    else:
        (tmp_path / "cache").touch()
    assert {path.is_symlink() for path in fetch()[0].iterdir()} == {False}


def test_the_oldest_file_goes_unless_it_is_in_use(tmp_path):
    sources = {name: tmp_path / name for name in ("held", "old", "recent", "new")}
    for name, path in sources.items():
        path.write_text(name.ljust(100))
    cache = FileCache(folder := tmp_path / "cache", 300)
    cache.get(entry_of(sources["held"]), lambda path: shutil.copy(sources["held"], path))
    ended_predictor = f"""
import shutil, sys, pathlib
from seatrial_models.digests import entry_of
from seatrial_predictor.cache import FileCache
for source in map(pathlib.Path, sys.argv[1:]):
    FileCache(pathlib.Path({str(folder)!r}), 300).get(entry_of(source), lambda path: shutil.copy(source, path))
"""
    subprocess.run([sys.executable, "-c", ended_predictor, sources["old"], sources["recent"]], check=True)
    assert cache.get(entry_of(sources["new"]), lambda path: shutil.copy(sources["new"], path))
    assert {path.read_text().strip() for path in folder.glob("[!.]*")} == {"held", "recent", "new"}
