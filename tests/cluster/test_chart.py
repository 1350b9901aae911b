"""What the chart renders."""

import json
import re

import pytest

from seatrial_cli.services import SERVICES
from tests.cluster.rig.chart import CHART, ROOT, helm, rendered
from tests.cluster.rig.monitoring import ALERTS, alerts, panel_queries
from tests.cluster.rig.programs import run
from tests.support.runtime_contract import AWKWARD

OPTIONAL = {
    "keda": {"enabled": True},
    "kserve": {"mode": "Knative"},
    "gateway": {"ingress": {"enabled": True, "host": "models.example.com"}, "service": {"type": "LoadBalancer"}},
    "monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True, "labels": {"release": "prometheus"}},
}


def test_it_passes_lint_with_everything_on():
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=OPTIONAL)


def test_every_service_is_probed_bounded_and_guarded():
    objects = rendered(OPTIONAL)
    for service in SERVICES:
        (container,) = objects["Deployment", f"seatrial-{service}"]["spec"]["template"]["spec"]["containers"]
        alive, ready = container["livenessProbe"], container["readinessProbe"]
        assert (alive["httpGet"]["path"], set(container["resources"])) == ("/healthz", {"requests", "limits"})
        assert ready["tcpSocket"]["port"] == "http" if service == "gateway" else ready["httpGet"]["path"] == "/readyz"
        assert ("PodDisruptionBudget", f"seatrial-{service}") in objects
    assert {"ScaledObject", "ServiceMonitor", "PrometheusRule", "NetworkPolicy"} <= {kind for kind, _ in objects}
    assert (
        'namespace="models"' in objects["PrometheusRule", "seatrial-metrics"]["spec"]["groups"][0]["rules"][0]["expr"]
    )


def test_a_policy_without_peers_admits_nobody():
    objects = rendered({"networkPolicy": {"monitoring": []}})
    assert not objects["NetworkPolicy", "seatrial-services"]["spec"]["ingress"]


def test_a_load_balancer_reaches_the_gateway_and_knative_its_sidecars():
    objects = rendered(OPTIONAL)
    (outside,) = objects["NetworkPolicy", "seatrial-gateway"]["spec"]["ingress"]
    assert {"ipBlock": {"cidr": "0.0.0.0/0"}} in outside["from"]
    rules = objects["NetworkPolicy", "seatrial-predictors"]["spec"]["ingress"]
    peers = {rule.get("ports", [{"port": "any"}])[0]["port"]: str(rule["from"]) for rule in rules}
    assert ("knative-serving" in peers["any"], "stress-checker" in peers[8012]) == (True, True)


@pytest.mark.parametrize(
    ("gateway", "url"),
    [
        ({}, "http://seatrial-gateway.models.svc"),
        ({"ingress": {"enabled": True, "host": "m.example.com"}}, "http://seatrial-gateway.models.svc"),
        ({"ingress": {"enabled": True, "host": "m.example.com", "tlsSecret": "tls"}}, "https://m.example.com"),
        ({"advertisedUrl": "https://lb.example.com"}, "https://lb.example.com"),
    ],
)
def test_the_gateway_advertises_a_url_that_clients_reach(gateway, url):
    (container,) = rendered({"gateway": gateway})["Deployment", "seatrial-gateway"]["spec"]["template"]["spec"][
        "containers"
    ]
    assert {"name": "SEATRIAL_ADVERTISED_URL", "value": url} in container["env"]


def test_with_a_role_no_pod_has_keys_and_the_initializer_finds_s3_on_the_account():
    role = {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/seatrial"}
    objects = rendered({"s3": {"serviceAccountAnnotations": role, "endpoint": "http://s3.example.com:9000/"}})
    assert "SEATRIAL_S3_ACCESS_KEY" not in str(objects)
    notes = objects["ServiceAccount", "seatrial-workload"]["metadata"]["annotations"]
    assert notes.items() >= {**role, "serving.kserve.io/s3-endpoint": "s3.example.com:9000"}.items()
    assert objects["ServiceAccount", "seatrial-quantizer"]["metadata"]["annotations"] == role


def test_values_stay_text_and_numbers_stay_whole():
    values = {"env": {"WORDS": AWKWARD, "BIG": 50_000_000_000}, "workloadEnv": {"WORDS": AWKWARD, "ON": True}}
    settings = rendered(values)["ConfigMap", "seatrial-settings"]["data"]
    assert (settings["WORDS"], settings["BIG"]) == (AWKWARD, "50000000000")
    assert json.loads(settings["SEATRIAL_WORKLOAD_ENV"]) == {"WORDS": AWKWARD, "ON": "true"}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"kserve": {"mode": "Serverless"}}, "mode"),
        ({"s3": {"buckit": "x"}}, "buckit"),
        ({"s3": {"accessKey": "x"}}, "both"),
        ({"services": {"deployor": {}}}, "deployor"),
        ({"stages": {"licence": {"module": "gates"}}}, "image"),
        ({"gateway": {"ingress": {"enabled": True}}}, "host"),
        ({"nats": {"replicas": 1}}, "streamReplicas"),
    ],
)
def test_a_wrong_value_is_named(values, cause):
    with pytest.raises(AssertionError, match=cause):
        rendered(values)


def test_prometheus_takes_every_alert_and_panel(tmp_path):
    queries = [query.replace("$__rate_interval", "5m") for query in panel_queries()]
    rules = [{"record": f"panel_{index}", "expr": query} for index, query in enumerate(queries)]
    (tmp_path / "panels.yaml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    said = run("promtool", "check", "rules", ALERTS, tmp_path / "panels.yaml")
    assert re.findall(r"SUCCESS: (\d+) rules", said) == [str(len(alerts())), str(len(queries))]


def test_every_alert_has_its_runbook():
    headings = re.findall(r"^## (\w+)$", (ROOT / "docs/how-to/runbooks.md").read_text(), re.MULTILINE)
    assert headings == [rule["alert"] for rule in alerts()]
    assert all(rule["annotations"]["runbook"].endswith("#" + rule["alert"].lower()) for rule in alerts())


def test_an_outside_stage_runs_from_its_own_image_with_the_bus_and_no_bucket():
    stage = {"image": "example/gates:1", "module": "gates", "names": ["licence"], "replicas": 1, "existingSecret": "s"}
    objects = rendered({**OPTIONAL, "stages": {"ours": stage}, "s3": {"accessKey": "a", "secretKey": "b"}})
    spec = objects["Deployment", "seatrial-stage-ours"]["spec"]
    (container,) = spec["template"]["spec"]["containers"]
    assert (spec["replicas"], container["image"]) == (1, "example/gates:1")
    assert (container["command"], container["envFrom"][1]) == (
        ["seatrial", "run", "gates"],
        {"secretRef": {"name": "s"}},
    )
    assert not [each for each in container["env"] if "S3" in each["name"]]
    assert all("stage-ours" in json.dumps(objects["NetworkPolicy", f"seatrial-{to}"]) for to in ("nats", "predictors"))
    assert "DELETE.SUBMISSIONS.ready-licence" in objects["ConfigMap", "seatrial-nats"]["data"]["nats.conf"]


def test_nats_syncs_every_write_and_does_not_size_itself_from_the_free_space():
    config = rendered()["ConfigMap", "seatrial-nats"]["data"]["nats.conf"]
    assert ('sync_interval: "always"' in config, "max_file_store: 1024TB" in config) == (True, True)
