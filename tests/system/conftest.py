import pytest

from tests.support.stack import Stack, processes_in


@pytest.fixture(scope="module")
def stack(tmp_path_factory, models):
    home = tmp_path_factory.mktemp("stack") / 'my home\'s "folder"'
    with Stack(home, models) as running:
        yield running
    assert running.process.returncode == 0
    assert processes_in(home) == []
    assert not (home / "stack.json").exists()
