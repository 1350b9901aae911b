"""`helm install`, with each service a pod under its own service account, on the chart's own NATS cluster."""

import asyncio
import json
import os
import re
import ssl
import urllib.request

import aiohttp
import nats
import pytest
import yaml

from seatrial_cli.services import SERVICES
from seatrial_common.contract.events import HealthChanged
from seatrial_common.contract.providers import key_name
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.ports import free_port
from seatrial_common.queries.server_tokens import token_seed
from seatrial_common.settings import BusSettings
from tests.cluster.restoring import back_up_lose_and_restore
from tests.cluster.rig.chart import CHART, decoded, helm, nats_cluster
from tests.cluster.rig.containers import DNS
from tests.cluster.rig.monitoring import metrics_in_use
from tests.cluster.rig.node import GPU_TYPE
from tests.cluster.rig.programs import program
from tests.support import greeting_gate
from tests.support.page_blocks import block_with, run_script
from tests.support.services import SMALL_CHECKS
from tests.support.stack import seatrial
from tests.support.waiting import eventually, outcome_of, status_is


class Release:
    def __init__(self, kube, node, namespace, values, folder):
        self.kube, self.node, self.namespace, self.values, self.folder = kube, node, namespace, values, folder

    def install(self):
        self.shell(block_with("kubernetes", "helm install"))

    def upgrade(self, **changes):
        self.values.update(changes)
        self.shell(block_with("upgrading", "helm upgrade"))

    def shell(self, script, **env):
        """Run a page's commands in this namespace, beside a values.yaml that has this release's values."""
        (self.folder / "values.yaml").write_text(json.dumps(self.values))
        replacements = {
            "deploy/helm/seatrial": CHART,
            "helm ": f"{program('helm')} ",
            "kubectl ": f"{program('kubectl')} --namespace models --cache-dir kube-cache ",
            "--namespace models": f"--namespace {self.namespace}",
            "NAMESPACE=models": f"NAMESPACE={self.namespace}",
        }
        return run_script(script, replacements, env, cwd=self.folder)

    def secret(self, name):
        return decoded(self.kube.get("Secret", self.namespace, f"seatrial-{name}"))

    def pods(self, selector):
        return self.kube.all("Pod", self.namespace, labelSelector=selector)

    def rolled_out(self):
        def done(each):
            status = each["status"]
            counts = {status.get(key) for key in ("replicas", "updatedReplicas", "readyReplicas")}
            return status.get("observedGeneration") == each["metadata"]["generation"] and counts == {1}

        return all(
            done(self.kube.get("Deployment", self.namespace, f"seatrial-{name}"))
            for name in (*SERVICES, "stage-greeting")
        )

    def metrics(self):
        pods = self.pods("app.kubernetes.io/component notin (nats)")
        names = [pod["metadata"]["labels"].get("seatrial/name", pod["metadata"]["name"]) for pod in pods]
        urls = [f"http://127.0.0.1:{self.node.ports[self.namespace, name]}/metrics" for name in names]
        return "".join(urllib.request.urlopen(url).read().decode() for url in urls)

    def tokens(self):
        return [
            name for each in self.kube.all("Secret", self.namespace) if ".token." in (name := each["metadata"]["name"])
        ]

    def gateway_access(self):
        """The gateway's own port, as `kubectl port-forward` would give it, and the admin's key."""
        pods = self.pods("app.kubernetes.io/component=gateway")
        (pod,) = (each for each in pods if "deletionTimestamp" not in each["metadata"])  # An old one may still drain.
        gateway = self.node.process_of(pod)
        (port,) = {each.laddr.port for each in gateway.net_connections() if not each.raddr} - {
            *self.node.ports.values()
        }
        return f"http://127.0.0.1:{port}", json.loads(self.secret("keys")["admins"])["admin"]

    async def chat(self, submission_id):
        """Over NATS."""
        url, key = self.gateway_access()
        reply = await self.cli("chat", submission_id, "Hello", "--key", key, "--json", gateway_url=url)
        return json.loads(reply)["predictions"]

    async def post(self, path, body):
        url, key = self.gateway_access()
        async with aiohttp.request("POST", url + path, json=body, headers={"Authorization": f"Bearer {key}"}) as answer:
            assert answer.ok, await answer.text()
            return await answer.json()

    def account(self, user):
        return {**self.address, "SEATRIAL_NATS_USER": user, "SEATRIAL_NATS_PASSWORD": self.secret("nats-users")[user]}

    def connect(self, user):
        settings = {name.removeprefix("SEATRIAL_").lower(): value for name, value in self.account(user).items()}
        return Bus.connect(BusSettings(**settings), "tests")

    async def cli(self, *arguments, gateway_url="", **options):
        env = {**self.account("operator"), "SEATRIAL_RUNTIME": "kubernetes", "SEATRIAL_NAMESPACE": self.namespace}
        env["SEATRIAL_GATEWAY_URL"] = gateway_url
        env["PYTHONPATH"] = str(DNS)  # As from within the cluster.
        done = await asyncio.to_thread(seatrial, *arguments, env=env, **options)
        assert "ssl" not in done.stderr.lower()
        return done.stdout


@pytest.fixture
def changes():
    return {}


@pytest.fixture
async def release(changes, kube, node, namespace, garage, store, hub, models, tmp_path):
    ports, s3 = [free_port() for _ in range(3)], garage.access
    url = ",".join(f"tls://127.0.0.1:{port}" for port in ports)
    keys = {"accessKey": s3.access_key, "secretKey": s3.secret_key}
    values = {
        "s3": {"endpoint": s3.endpoint, "bucket": os.environ["SEATRIAL_S3_BUCKET"], **keys},
        "hardware": {"profiles": {"gpu": {**SMALL_CHECKS, "gpu_type": GPU_TYPE}}, "gpuBudgets": {"default": 2}},
        "gateway": {"drainSeconds": 1},
        "env": {"SEATRIAL_DRAIN_SECONDS": 1, "SEATRIAL_NATS_URL": url, "SEATRIAL_JUDGE_REPO": str(models / "judge")},
        "workloadEnv": {"HF_ENDPOINT": hub.url},
        "stages": {"greeting": {"image": "example/gates:1", "module": greeting_gate.__file__}},
        "serviceDefaults": {"replicas": 1},
        "services": {"gateway": {"env": {"SEATRIAL_GATEWAY_PORT": 0}}},  # Here all pods share one address.
    }
    installed = Release(kube, node, namespace, values | changes, tmp_path)
    installed.install()
    # NATS's own pods stay pending, for want of volumes.
    config = kube.get("ConfigMap", namespace, "seatrial-nats")["data"]["nats.conf"]
    secrets = installed.secret("nats-tls"), installed.secret("nats-users")
    installed.address = {"SEATRIAL_NATS_URL": url, "SEATRIAL_NATS_CA_FILE": str(tmp_path / "ca.crt")}
    async with nats_cluster(tmp_path, config, *secrets, ports) as installed.servers:
        await eventually(installed.rolled_out)
        yield installed


@pytest.mark.timeout(600)
@pytest.mark.parametrize("changes", [{}, {"kserve": {"mode": "None"}}], ids=["Standard", "None"])
async def test_a_submission_is_deployed_outlives_an_upgrade_and_is_torn_down(release, hub, models, store, tmp_path):
    hub.repos["org/private"], hub.tokens["org/private"] = models / "tiny", "hf_" + "s" * 34
    url, key = release.gateway_access()
    (tmp_path / "token.txt").write_text("unused")
    storing = block_with("kubernetes", "secret set").replace("https://seatrial.example.com", url)
    await asyncio.to_thread(release.shell, storing, KEY=key)
    assert "seatrial-deployer-" in release.shell(block_with("runbooks", "kubectl get"))
    assert "no worker" not in await release.cli("stages")
    async with release.connect("client") as bus:
        await release.post("/models/submit", {"model_repo": "org/private", "hf_auth_token": hub.tokens["org/private"]})
        await status_is(bus, given := "org-private_v1", "deployed")
        for stage in ("greeting", "fidelity", "score", "profile"):
            assert (await outcome_of(bus, given, stage)).outcome == "completed"
        await eventually(lambda: len(release.pods("seatrial/stage")) == 1)
        await eventually(lambda: release.tokens() == ["seatrial.token.hub"])
        assert (await release.post(f"/models/{given}/chat", {"chat_history": []}))["model_name"] == given
        assert (await bus.js.stream_info("SUBMISSIONS")).config.num_replicas == 3

        await eventually(lambda: 'seatrial_submissions{status="deployed"} 1.0' in release.metrics())
        await eventually(lambda: 'seatrial_gpus{pool="default",state="held"} 1.0' in release.metrics())
        served = {line.split("{")[0].split()[0] for line in release.metrics().splitlines() if line[0] != "#"}
        assert metrics_in_use() - served == set()

        everything = [
            release.kube.all(kind, release.namespace) for kind in ("Pod", "InferenceService", "Deployment", "ConfigMap")
        ]
        secrets = [hub.tokens["org/private"], release.values["s3"]["secretKey"], *release.secret("nats-users").values()]
        assert not [secret for secret in secrets if secret in json.dumps(everything)]

        (before,), passwords = release.pods("seatrial/stage"), release.secret("nats-users")
        release.upgrade(image={"tag": "0.2.0"})
        await eventually(release.rolled_out)
        assert release.secret("nats-users") == passwords
        assert await release.chat(given)
        assert release.pods("seatrial/stage") == [before]

        await release.cli("pause", "score")
        await release.cli("pause", "profile")
        variant = {"model_repo": "org/private", "formatter": "chat_template", "fidelity": False}
        stranger = (await release.post("/models/submit", variant))["submission_id"]
        assert (await status_is(bus, stranger, "failed")).reason.code == "repo_not_found"
        variant["hf_auth_token"] = hub.tokens["org/private"]
        await status_is(bus, twin := (await release.post("/models/submit", variant))["submission_id"], "deployed")
        assert json.loads(await release.cli("teardown", given, "--json"))["status"] == "torndown"
        assert (await release.post(f"/models/{twin}/chat", {"chat_history": []}))["model_input"] == "user: \n"
        assert release.pods("seatrial/stage") == [before]
        assert 'seatrial_gpus{pool="default",state="held"} 1.0' in release.metrics()

    if "kserve" in release.values:  # Once is enough, and here a model has a Deployment, which the steps must spare.
        await back_up_lose_and_restore(release, store, twin, tmp_path / "backup")
    await release.servers[0].stop()
    assert json.loads(await release.cli("teardown", twin, "--json"))["status"] == "torndown"
    assert release.pods("seatrial/stage") == []


DROWSY = {"profiles": {"gpu": {**SMALL_CHECKS, "gpu_type": GPU_TYPE, "sleep_after": 5}}}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("changes", [{"hardware": DROWSY}], ids=["Standard"])
async def test_an_idle_server_gives_up_its_gpu_and_wakes_on_the_image_that_was_checked(release, hub, models):
    def images():
        return [pod["spec"]["containers"][0]["image"] for pod in release.pods("seatrial/stage")]

    hub.repos["org/model"] = models / "tiny"
    for stage in ("score", "profile"):
        await release.cli("pause", stage)
    async with release.connect("client") as bus:
        await release.post("/models/submit", {"model_repo": "org/model", "fidelity": False})
        await status_is(bus, given := "org-model_v1", "deployed")
        await eventually(lambda: not release.pods("seatrial/stage"))
        await eventually(lambda: 'seatrial_gpus{pool="default",state="held"} 0.0' in release.metrics())
        assert (await bus.get(HealthChanged)).health == "asleep"
        assert (await release.post(f"/models/{given}/chat", {"chat_history": []}))["model_name"] == given

        (checked,) = images()
        release.upgrade(image={"tag": "0.2.0"})
        await eventually(lambda: release.rolled_out() and not images())
        assert await release.chat(given)
        assert images() == [checked]


async def test_an_outside_client_cannot_overhear_the_seed_of_the_servers_tokens(release):
    heard = []

    async def hear(message):
        heard.append(message.data)

    async def gets_through(marker):
        await services.client.publish("_INBOX.marker", marker)
        return marker in heard

    async with release.connect("client") as listener, release.connect("services") as services:
        await listener.client.subscribe("_INBOX.>", cb=hear)
        await eventually(lambda: gets_through(b"before"))
        seed = await token_seed(services)
        await eventually(lambda: gets_through(b"after"))
    assert [data for data in heard if seed.subject.encode() in data or seed.STREAM.encode() in data] == []


async def test_outside_clients_publish_only_the_inbound_subjects(release, tmp_path):
    async def refusal(user, subject):
        async with release.connect(user) as bus:
            await bus.client.publish(subject, b"{}")
            await bus.js.account_info()  # Its answer comes after any refusal.
            return "permissions violation" in str(bus.client.last_error)

    async with release.connect("services") as bus:
        consumers = [each.name for each in await bus.js.consumers_info("SUBMISSIONS") if each.config.durable_name]
    theirs = [
        "submission.created",
        "submission.requested.teardown",
        "submission.wake.model_v1.1",
        "submission.feedback",
    ]
    ours = [
        "submission.status.model_v1",
        "submission.stage.stress-check.model_v1.1",
        "seatrial.control.pool.default",
        "$JS.API.STREAM.MSG.GET.SEED",
        "$JS.API.CONSUMER.CREATE.SEED",
        "$JS.API.CONSUMER.CREATE.SEED.theirs.seatrial.seed.server-tokens",
        "$JS.API.CONSUMER.DURABLE.CREATE.SEED.theirs",
        "$JS.API.STREAM.MSG.GET.SECRET",
        "$JS.API.STREAM.MSG.GET.TRANSIT",
        "$JS.API.CONSUMER.CREATE.TRANSIT",
        "seatrial.transit.requests",
        "$JS.API.STREAM.PURGE.SUBMISSIONS",
        "$JS.API.STREAM.MSG.DELETE.SUBMISSIONS",
        *(f"$JS.API.CONSUMER.{verb}.SUBMISSIONS.{name}" for name in consumers for verb in ("MSG.NEXT", "DELETE")),
    ]
    for user in ("client", "operator"):
        assert [subject for subject in theirs + ours if await refusal(user, subject)] == ours
    for subject in ("seatrial.control.pause.deploy", "seatrial.control.replay.intake.1"):
        assert await refusal("client", subject)
    assert not await refusal("operator", "seatrial.control.replay.intake.1")
    assert await release.cli("pause", "deploy") == "deploy is paused\n"

    async with release.connect("client") as bus:
        await bus.send("submission.created", {"model_repo": "org/absent"})
        for options in ({}, {"ordered_consumer": True}, {"durable": "theirs"}, {"queue": "team"}):
            statuses = await bus.js.subscribe("submission.status.*", **options)
            assert json.loads((await statuses.next_msg(30)).data)["status"] == "pending"

    trust = ssl.create_default_context(cafile=tmp_path / "ca.crt")
    with pytest.raises(nats.errors.Error, match="Authorization"):
        await nats.connect(release.address["SEATRIAL_NATS_URL"].split(",")[0], tls=trust, allow_reconnect=False)


@pytest.mark.parametrize("changes", [{"nats": {"streamReplicas": 1}}], ids=["one copy of each stream"])
async def test_helm_test_passes_and_then_names_what_is_wrong(release, hub, models):
    def run_tests():
        return release.shell(block_with("kubernetes", "helm test"))

    hub.repos["HuggingFaceTB/SmolLM2-135M-Instruct"] = models / "tiny"
    said = await asyncio.to_thread(run_tests)
    assert re.findall(r"^✓ (\w+)", said, re.M)[:4] == ["bus", "bucket", "runtime", "serving"]
    assert "can be written, read and cleared" in said
    assert "From the chart named seatrial" in said  # The doctor, which the page runs next.
    hub.down = True
    with pytest.raises(AssertionError, match="The Hub is not answering"):
        await asyncio.to_thread(run_tests)


def test_each_service_account_may_do_only_what_its_service_does(kube, namespace):
    def allowed(account, verb, resource, name):
        plural, _, group = resource.partition(".")
        attributes = {"namespace": namespace, "verb": verb, "resource": plural, "group": group, "name": name}
        spec = {"user": f"system:serviceaccount:{namespace}:seatrial-{account}", "resourceAttributes": attributes}
        return kube.call("POST", "SubjectAccessReview", body={"spec": spec})["status"]["allowed"]

    def who(verb, resource, name=""):
        return {account for account in (*SERVICES, "workload") if allowed(account, verb, resource, name)}

    helm(
        "install",
        "seatrial",
        CHART,
        "-n",
        namespace,
        values={"serviceDefaults": {"replicas": 0}, "webhooks": ["ci"], "providers": ["far_off"]},
    )
    assert who("get", "secrets", f"seatrial.token.{key_name('far_off')}") == {"gateway"}
    assert who("get", "secrets", "seatrial.token.webhook.ci") == {"deployment-manager"}
    assert who("get", "secrets", "seatrial.token.ci") == set()
    assert who("create", "jobs.batch") == {"quantizer"}
    assert who("create", "inferenceservices.serving.kserve.io") == {"deployer", "profiler"}
    assert who("list", "pods") == {"quantizer", "deployer", "profiler"}
    assert who("get", "secrets") | who("list", "secrets") | who("patch", "secrets") | who("create", "pods") == set()
    assert (who("create", "secrets"), who("delete", "secrets")) == ({"gateway"}, {"gateway", "deployer"})


async def test_what_render_prints_is_accepted_for_the_longest_names(kube):
    kube.apply("Namespace", None, namespace := "n" * 44)
    servers = {"Standard": ["InferenceService"], "Knative": ["InferenceService"], "None": ["Deployment", "Service"]}
    for mode, kinds in servers.items():
        printed = seatrial("render", f"01-ai/{'Long.' * 18}x", "-n", namespace, "--mode", mode, "--hardware", "gpu")
        documents = list(yaml.safe_load_all(printed.stdout))
        assert [each["kind"] for each in documents] == ["Job", *kinds, *kinds]
        for each in documents:
            assert kube.call("POST", each["kind"], namespace, body=each, dryRun="All", fieldValidation="Strict")
