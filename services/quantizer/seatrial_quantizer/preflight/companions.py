"""Fetches the tokenizer, the chat template and the other files that an artifact copies from its source."""

from concurrent.futures import ThreadPoolExecutor

from seatrial_models.configs import parse_json
from seatrial_models.files import Files
from seatrial_models.layout import COMPANIONS, VOCABULARIES
from seatrial_quantizer.preflight.headers import CONNECTIONS
from seatrial_quantizer.preflight.repo import Repo

_SETTINGS = "tokenizer_config.json"
_TEMPLATES = {"chat_template.jinja", "chat_template.json"}


def fetch_companions(repo: Repo) -> dict[str, bytes]:
    """Return the companion files by name. An adapter's tokenizer and its template each replace those of its base."""
    from_adapter = _fetch(repo.adapter.files, repo.adapter.companions) if repo.adapter else {}
    settings = parse_json(_SETTINGS, from_adapter[_SETTINGS]) if _SETTINGS in from_adapter else {}
    replaced = set(from_adapter)
    if settings.get("chat_template") or not replaced.isdisjoint(_TEMPLATES):
        replaced |= _TEMPLATES
    if not replaced.isdisjoint(VOCABULARIES):
        replaced |= set(COMPANIONS) - _TEMPLATES - {"generation_config.json"}
    return _fetch(repo.files, [name for name in repo.selection.companions if name not in replaced]) | from_adapter


def _fetch(files: Files, names: list[str]) -> dict[str, bytes]:
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return dict(zip(names, pool.map(files.read_file, names), strict=True))
