import re

from hypothesis import given
from hypothesis import strategies as st

from seatrial_common.contract import names
from seatrial_runtimes.kubernetes.names import LONGEST_NAMESPACE, object_name
from seatrial_runtimes.settings import RuntimeSettings

REPOS = st.from_regex(r"[A-Za-z0-9][\w.-]{0,40}/[A-Za-z0-9][\w.-]{0,60}", fullmatch=True).filter(str.isascii)
SETTINGS = {length: RuntimeSettings(namespace="n" * length) for length in range(1, LONGEST_NAMESPACE + 1)}


@given(REPOS, st.sampled_from(list(SETTINGS)))
def test_names_fit_kserve_and_never_meet(repo, length):
    runs = [(version, run) for version in (1, 11, 99999) for run in (1, 2, 100)]
    own = [names.service_name(names.submission_id(repo, version), run) for version, run in runs]
    given = [object_name("service", each, SETTINGS[length]) for name in own for each in (name, f"{name}-profiler")]
    assert len(set(given)) == len(given)
    for name in given:
        assert re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", name)
        assert len(f"{name}-predictor-{'n' * length}") <= 63
    assert all(len(object_name("job", names.quantizer_name(name), SETTINGS[length])) <= 63 for name in own)


def test_a_name_that_fits_is_kept_and_a_shortened_one_never_changes():
    assert object_name("service", "org-model-v1-profiler", SETTINGS[8]) == "org-model-v1-profiler"
    assert object_name("service", "01-ai-yi-v1-profiler", SETTINGS[8]) == "m01-ai-yi-v1-kjjrpber-profiler"
