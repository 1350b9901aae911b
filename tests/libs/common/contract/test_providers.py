import pytest

from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.policy import PolicyUpdate
from seatrial_common.contract.providers import Price
from seatrial_common.userfiles.policy import read_policy_file

URL = "https://api.example.com/v1"


def provider(**fields):
    return parse(PolicyUpdate, {"providers": {"far": {"url": URL, **fields}}}).providers["far"]


@pytest.mark.parametrize(
    "prices",
    [
        {"input": 2e-6, "output": "8e-6"},
        {"prompt": 2e-6, "completion": 8e-6},
        {"big": {"input_per_million": 2, "output_per_million": 8}},
        {"small": {"input": 0, "output": 0}, "*": {"input_cost_per_token": 2e-6, "output_cost_per_token": 8e-6}},
    ],
)
def test_prices_are_read_as_price_lists_give_them(prices):
    assert provider(prices=prices).price_of("big").cost(1_000_000, 500_000) == pytest.approx(6)


def test_a_model_that_the_prices_leave_out_has_none():
    assert provider(prices={"small": {"input": 1, "output": 1}}).price_of("big") is None
    assert provider(prices=None).price_of("big") == Price(input=0, output=0)


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"url": "https://api.example.com"}, "url: should be an http:// or https:// URL that ends in /v1"),
        ({"url": f"{URL}/chat/completions"}, "url: should be"),
        ({"url": "https://ann:hush@api.example.com/v1"}, "url: should be"),
        ({"url": f"{URL}?key=hush"}, "url: should be"),
        ({"api_key": "hush hush"}, "api_key: should be one word"),
        ({"api_key": "hush", "secret": "far-key"}, "give api_key or secret, and not both"),
        ({"key": "hush"}, "key: unknown key"),
        ({"prices": {"input": 1}}, "prices.output: required"),
        ({"prices": {"big": {"input": -1, "output": 1}}}, "prices.big.input: should be greater than or equal to 0"),
        ({"prices": {"input": 1, "prompt": 1, "output": 1}}, "the price of input is given twice"),
    ],
)
def test_a_fault_is_named_without_the_key(fields, fault):
    with pytest.raises(InvalidInputError, match=fault) as raised:
        provider(**fields)
    assert "hush" not in str(raised.value)


def test_a_file_takes_the_key_from_a_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("FAR_KEY", "hush")
    (path := tmp_path / "policy.yaml").write_text(f"providers:\n  far:\n    url: {URL}/\n    api_key: ${{FAR_KEY}}\n")
    far = parse(PolicyUpdate, read_policy_file(path)).providers["far"]
    assert (far.url, far.key, "hush" in far.without_secrets().model_dump_json()) == (URL, "hush", False)
