"""The compose file and the Dockerfile, as far as they can be tried without a container engine."""

import asyncio
import json
import os
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import aiohttp
import pytest
from yarl import URL

from seatrial_cli.services import PIPELINE, SERVICES
from seatrial_cli.stack import installer
from seatrial_common.process.ports import free_port
from seatrial_runtimes.local.process import Process
from tests.cluster.rig.chart import ROOT
from tests.cluster.rig.containers import IMAGE
from tests.cluster.rig.programs import run
from tests.support import greeting_gate
from tests.support.otlp import Collector
from tests.support.page_blocks import block_with, run_script
from tests.support.services import SMALL_CHECKS
from tests.support.stack import seatrial
from tests.support.waiting import eventually

DOCKERFILE = ROOT / "deploy" / "Dockerfile"


def composed(**shell):
    env = {"HOME": os.environ["HOME"], **shell}
    return json.loads(run("docker-compose", "config", "--format", "json", cwd=ROOT, env=env))["services"]


def test_the_dockerfile_is_sound_and_names_only_what_exists():
    done = subprocess.run([Path(sys.executable).with_name("hadolint"), DOCKERFILE], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
    text = DOCKERFILE.read_text()
    assert all(
        (ROOT / name).exists() for line in re.findall(r"^COPY (?!--)(.+) \S+$", text, re.M) for name in line.split()
    )
    stages = {stage.split()[2]: stage for stage in text.split("\nFROM ")[1:]}
    known = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for target in ("light", "cpu", "gpu"):
        extras = re.search(r"\.whl\)\[(.+?)\]", stages[target])[1].split(",")
        assert set(extras) <= set(known)
        assert ("models" in extras) == (target != "light")
        assert "\nUSER 10001:10001" in stages[target]


def test_each_service_finds_its_own_extra_in_its_image():
    def packages(extras):
        named = [each for extra in extras for each in known[extra]]
        inner = [extra for each in named if each.startswith("seatrial[") for extra in each[9:-1].split(",")]
        return {each for each in named if not each.startswith("seatrial[")} | (packages(inner) if inner else set())

    known = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    stages = {stage.split()[2]: stage for stage in DOCKERFILE.read_text().split("\nFROM ")[1:]}
    services = composed()
    for name in SERVICES:
        installed = re.search(r"\.whl\)\[(.+?)\]", stages[services[name]["build"]["target"]])[1].split(",")
        needed = [name, "harness"] if name == "scorer" else [name]  # It runs the suites.
        assert (name, packages(needed) - packages(installed)) == (name, set())


def test_compose_publishes_on_loopback_only_and_checks_all_that_stays_up():
    services = composed()
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert {name for name, service in services.items() if "test" not in service["healthcheck"]} == {
        "credentials",
        "garage-setup",
    }
    config = Path(services["nats"]["volumes"][0]["source"]).read_text()
    assert ("sync_interval: always" in config, "max_file_store" in config) == (True, True)


def test_the_file_holds_no_credential_and_each_one_is_mounted_only_where_it_is_needed():
    services = composed(COMPOSE_PROFILES="stage")

    def mounting(volume):
        return {name for name, it in services.items() if volume in [each["source"] for each in it.get("volumes", [])]}

    given = {name for it in services.values() for name, value in it.get("environment", {}).items() if value}
    assert [name for name in given if re.search("(KEYS?|SECRET|TOKEN|PASSWORD)$", name)] == []
    assert mounting("gateway-credentials") == {"credentials", "gateway"}
    assert mounting("garage-credentials") == {"credentials", "garage", "garage-setup"}
    assert mounting("s3-credentials") == {"credentials", "garage-setup", *SERVICES}
    assert mounting("nats-credentials") == {"credentials", "nats", "stage", *SERVICES}


class Project:
    """Each container is a process. Only host names, ports and paths are exchanged for this machine's."""

    def __init__(self, folder, services, collector):
        self.folder, self.services = folder, services
        self.ports = {port: str(free_port()) for port in ("4222", "8222", "3900", "3901", "3903", "8000")}
        self.ports["4318"] = str(collector.port)
        self.programs = {
            "nats-server": installer.ensure_installed(installer.NATS),
            "/garage": installer.ensure_installed(installer.GARAGE),
        }

    async def start(self, name):
        service, root = self.services[name], self.folder / name
        root.mkdir()
        places = {**self.ports, "8080": str(free_port()), "/home/seatrial": str(root)}
        (credentials := root / "credentials").mkdir()
        places["/credentials"] = str(credentials)
        for volume in service.get("volumes", []):
            if (target := Path(volume["target"])).is_relative_to("/credentials"):
                (self.folder / volume["source"]).mkdir(exist_ok=True)
                (credentials / target.name).symlink_to(self.folder / volume["source"])
            else:
                places[str(target)] = str(root / target.name)

        def here(text):
            text = re.sub(rf"0\.0\.0\.0|(?<=//)({'|'.join(self.services)})\b|^deployer$", "127.0.0.1", text)
            inside = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
            return re.sub(rf"(?<![\w/])({inside})\b", lambda found: places[found[1]], text)

        for volume in (each for each in service.get("volumes", []) if each["type"] == "bind"):
            Path(places[volume["target"]]).write_text(here(Path(volume["source"]).read_text()))
        given = {key: here(value) for key, value in service.get("environment", {}).items() if value is not None}
        env = {**IMAGE, "HOME": str(root), **given}
        env["PATH"] = f"{self.programs['nats-server'].parent}:{env['PATH']}"
        command = [self.programs.get(word) or here(word.replace("$$", "$")) for word in service["command"]]
        if "test" not in service["healthcheck"]:
            subprocess.run(command, env=env, check=True)
            return
        (process := Process(root)).start(command, env)
        kind, *words = service["healthcheck"]["test"]
        check = ["sh", "-c"] * (kind == "CMD-SHELL") + [self.programs.get(word) or here(word) for word in words]

        def healthy():
            assert process.alive, process.output.read_text()
            return subprocess.run(check, env=env, capture_output=True).returncode == 0

        await eventually(healthy)

    def stop(self):
        for name in reversed(self.services):
            Process(self.folder / name).stop()
        for workload in self.folder.glob("**/workloads/*/alive"):
            Process(workload.parent).stop()


@pytest.mark.timeout(600)
async def test_composes_commands_and_environments_do_the_main_job(tmp_path, hub, models):
    hub.repos["HuggingFaceTB/SmolLM2-135M-Instruct"] = models / "tiny"
    own_stage = {"COMPOSE_PROFILES": "stage", "STAGE_IMAGE": "example/gates", "STAGE_MODULE": greeting_gate.__file__}
    shell = {**own_stage, "HF_ENDPOINT": hub.url, "SEATRIAL_JUDGE_REPO": str(models / "judge")}
    services = composed(**shell, SEATRIAL_HARDWARE_PROFILES=json.dumps({"cpu": SMALL_CHECKS}))
    order = TopologicalSorter({name: service.get("depends_on", {}) for name, service in services.items()})
    with Collector() as collector:  # In Jaeger 2's place.
        project = Project(tmp_path, {name: services[name] for name in order.static_order()}, collector)
        try:
            for name in (name for name in project.services if name != "jaeger"):
                await project.start(name)
            key = (tmp_path / "gateway-credentials" / "SEATRIAL_ADMIN_KEY").read_text().strip()
            password = (tmp_path / "nats-credentials" / "SEATRIAL_NATS_PASSWORD").read_text().strip()
            env = {"SEATRIAL_NATS_URL": f"nats://127.0.0.1:{project.ports['4222']}"}
            assert "refuses" in (await asyncio.to_thread(seatrial, "status", env=env, check=False)).stderr
            env |= {"SEATRIAL_NATS_USER": "seatrial", "SEATRIAL_NATS_PASSWORD": password}
            (tmp_path / "token.txt").write_text("unused")
            page = block_with("one-machine", "docker compose up") + block_with("one-machine", "SEATRIAL_URL")
            without_docker = {
                "docker compose up --build --wait": "",
                "docker compose exec -T gateway cat /credentials/gateway/": "cat gateway-credentials/",
                ":8000": f":{project.ports['8000']}",
            }
            await asyncio.to_thread(run_script, page, without_docker, cwd=tmp_path)
            status = ("status", "huggingfacetb-smollm2-1_47351_v1", "--json")
            run = json.loads((await asyncio.to_thread(seatrial, *status, env=env)).stdout)
            assert [stage["outcome"] for stage in run["stages"].values()] == ["completed"] * 7
            assert URL(run["endpoint"]).port in [port["target"] for port in services["deployer"]["ports"]]
            asked = {"json": {"chat_history": []}, "headers": {"Authorization": f"Bearer {key}"}}
            url = f"http://127.0.0.1:{project.ports['8000']}/models/{run['submission_id']}/predict"
            async with aiohttp.request("POST", url, **asked) as answer:
                assert answer.status == 200
            chat = ("chat", run["submission_id"], "Hello", "--key", key, "--json")
            assert json.loads((await asyncio.to_thread(seatrial, *chat, env=env)).stdout)["predictions"]
            await eventually(lambda: collector.services >= {*PIPELINE, "gateway", "greeting_gate"})
        finally:
            project.stop()
