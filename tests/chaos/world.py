"""Three NATS servers, Garage, a Hub, and two replicas of every service and of an outside gate. The dead restart."""

import asyncio
import json
import os
import signal
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from seatrial_cli.services import SERVICES
from seatrial_cli.stack import installer
from seatrial_cli.stack.garage import Garage
from seatrial_cli.stack.launcher import Launcher
from seatrial_cli.stack.member import Member
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.streams import declare_streams
from seatrial_common.process.ports import free_port
from seatrial_common.settings import BusSettings, StoreSettings
from seatrial_common.storage.store import Store
from seatrial_runtimes.local.forking import can_fork
from seatrial_runtimes.local.runtime import LocalRuntime
from seatrial_runtimes.settings import RuntimeSettings
from tests.chaos import doomed
from tests.chaos.receiver import Receiver
from tests.chaos.servers import nats_cluster
from tests.support.adapters import save_adapter
from tests.support.artifacts import configure
from tests.support.gateway import OPERATOR_KEY, bearer
from tests.support.hub import Hub
from tests.support.judges import guard
from tests.support.nats_servers import start_as_a_kubelet_would
from tests.support.services import SMALL_CHECKS

TOKEN = "a-hub-token-in-no-known-format"
ACK_WAIT = 3
ROOT = Path(__file__).parents[2]


class Replica(Member):
    """A service that starts as a fork, through the `forked_workloads` fixture, since it is killed again and again."""

    def launch(self):
        self.process.start_module(self._command, self._env, launcher=self.process.folder)
        self.pid = self.process.pid


class World:
    has_outside_gate = True

    def __init__(self, home):
        self.home, self.doom = home, home / "doom"
        self.doom.mkdir(parents=True)
        self.receiver, self.gateway_members = Receiver(), {}
        self.freezes = defaultdict(list)
        """When each freeze of a member began and ended."""
        self.runtime = LocalRuntime(RuntimeSettings(home=home))
        self.garage = Garage(home, installer.ensure_installed(installer.GARAGE), "seatrial")
        self.store = Store(StoreSettings(**{f"s3_{key}": value for key, value in self.garage.access}))
        self.secrets = [TOKEN, OPERATOR_KEY, self.garage.access.secret_key]
        self.headers = bearer(OPERATOR_KEY)
        self.kept_down, self.services, self.gateways = set(), [], []
        self.nats, self.nats_url = nats_cluster(home, 3)

    def signal(self, member, number=signal.SIGKILL):
        if member.process.alive:
            with suppress(ProcessLookupError):
                os.kill(member.pid, number)

    async def keep(self):
        while True:
            for member in (*self.nats, self.garage, *self.services):
                if member not in self.kept_down and not member.process.alive:
                    member.launch()
            await asyncio.sleep(0.25)

    def add_services(self, **more):
        profile = {**SMALL_CHECKS, "take_turns": False, "stress": {"timeout": 120, "full_length": False}}
        settings = {
            "home": self.home,
            "nats_url": self.nats_url,
            "admin_key": OPERATOR_KEY,
            "stream_replicas": len(self.nats),
            "ack_wait": ACK_WAIT,
            "grace_period": 1,
            "reconcile_interval": 1,
            "retry_delay_max": 2,
            "hardware_profiles": json.dumps({"cpu": profile, "drowsy": {**profile, "base": "cpu", "sleep_after": 3}}),
            **more,
        }
        shared = {**os.environ, **self.garage.access.environment(), "HF_ENDPOINT": self.hub.url}
        shared |= {"CHAOS_FOLDER": str(self.doom), "PYTHONPATH": str(ROOT), "HF_HOME": str(self.home / "hf")}
        self.services += [Launcher(self.home, shared)] if can_fork() else []
        for service, replica in ((service, replica) for service in (*SERVICES, doomed.OUTSIDE) for replica in range(2)):
            own = {**settings, "health_port": (port := free_port()), "gateway_port": free_port()}
            env = shared | {f"SEATRIAL_{name.upper()}": str(value) for name, value in own.items()}
            ready_url = f"http://127.0.0.1:{port}/readyz"
            self.services.append(Replica(self.home, f"{service}-{replica}", [doomed.__name__, service], env, ready_url))
            if service == "gateway":
                self.gateways.append(url := f"http://127.0.0.1:{own['gateway_port']}")
                self.gateway_members[url] = self.services[-1]


@asynccontextmanager
async def running_world(home, models):
    world, keeper = World(home), None
    try:
        with Hub() as world.hub:
            world.hub.repos.update({f"org/{name}": models / "tiny" for name in ("one", "two", "private")})
            world.hub.repos["org/wrong"], world.hub.tokens["org/private"] = models / "judge", TOKEN
            save_adapter(adapter := home / "adapter", models / "tiny")
            configure(adapter, "adapter_config.json", base_model_name_or_path="org/one")
            world.hub.repos["org/adapter"] = adapter
            world.hub.broken.add("org/broken")
            await world.runtime.put_secret("token", TOKEN)
            # A third server that starts during the first election can be left out of the cluster for good.
            await asyncio.gather(*map(start_as_a_kubelet_would, world.nats[:2]), world.garage.start())
            for server in world.nats[2:]:
                await start_as_a_kubelet_would(server)
            async with (
                guard() as (judge, _),
                world.receiver.listening() as webhooks,
                Bus.connect(BusSettings(nats_url=world.nats_url), "chaos") as world.bus,
            ):
                await world.bus.retry_during_outage(lambda: declare_streams(world.bus.js, len(world.nats)))
                world.add_services(judge_url=judge, webhooks=json.dumps(webhooks))
                await asyncio.gather(*(member.start() for member in world.services))
                keeper = asyncio.create_task(world.keep())
                yield world
    finally:
        if keeper:
            keeper.cancel()
        for member in world.services:
            member.process.stop(grace=0)
        await world.runtime.halt()
        for member in (*world.nats, world.garage):
            member.process.stop(grace=0)
