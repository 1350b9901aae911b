"""The Helm chart, and its NATS configuration run by real servers."""

import asyncio
import base64
import json
import os
import re
from contextlib import asynccontextmanager
from pathlib import Path

import yaml

from seatrial_cli.stack import installer
from seatrial_cli.stack.member import Member
from seatrial_common.process.ports import free_port
from tests.cluster.rig.programs import KUBERNETES, run
from tests.support.nats_servers import start_as_a_kubelet_would

ROOT = Path(__file__).parents[3]
CHART = ROOT / "deploy" / "helm" / "seatrial"


def helm(*arguments, values=None):
    return run("helm", *arguments, "--values", "-", input=json.dumps(values or {}, ensure_ascii=False))


def rendered(values=None, namespace="models"):
    text = helm("template", "seatrial", CHART, "-n", namespace, "--kube-version", f"{KUBERNETES}.0", values=values)
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


def decoded(secret):
    return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


@asynccontextmanager
async def nats_cluster(folder, config, tls, passwords, ports):
    """One server for each client port. Only addresses and paths differ from the chart's."""
    for name, text in tls.items():
        (folder / name).write_text(text)
    routes, servers = [free_port() for _ in ports], []
    for index, (port, route) in enumerate(zip(ports, routes, strict=True)):
        monitor = free_port()
        own = re.sub(r'nats-(\d)\.[^"]+:6222', lambda found: f"@127.0.0.1:{routes[int(found[1])]}", config)
        own = re.sub(r"nats://[^@\n]*@", "nats://", own).replace("/etc/nats-tls", str(folder))
        for inside, outside in {4222: port, 6222: route, 8222: monitor}.items():
            own = own.replace(f"0.0.0.0:{inside}", f"127.0.0.1:{outside}")
        (path := folder / f"{index}.conf").write_text(own.replace("/var/lib/nats", "data"))
        env = {f"{user.upper()}_PASSWORD": password for user, password in passwords.items()}
        command = [installer.ensure_installed(installer.NATS), "--config", path]
        env = {**os.environ, **env, "POD_NAME": f"nats-{index}"}
        servers.append(Member(folder, f"nats-{index}", command, env, f"http://127.0.0.1:{monitor}/healthz"))
    try:
        await asyncio.gather(*map(start_as_a_kubelet_would, servers))
        yield servers
    finally:
        await asyncio.gather(*(server.stop() for server in servers))
