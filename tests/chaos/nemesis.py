"""Keeps submissions coming, and injects faults. The seed fixes the choices, though not the machine's timing."""

import asyncio
import math
import os
import random
import signal
import time
import uuid
from collections import Counter
from contextlib import suppress

from seatrial_cli.services import PIPELINE
from seatrial_common.contract.aliases import Alias
from seatrial_common.contract.events import Outcome, StatusChanged, Wake
from seatrial_common.queries.live import LiveSubmissions
from seatrial_common.queries.servers import server_of
from seatrial_runtimes.local.process import Process
from tests.chaos.application import ALIASES
from tests.chaos.doomed import OUTSIDE, POINTS
from tests.chaos.outside_gate import REFUSED
from tests.chaos.world import ACK_WAIT
from tests.support import hostile
from tests.support.waiting import MEASURES

_AT_ONCE = 5


def fill(path):
    """Writes a file until its disk is full."""
    with suppress(OSError), path.open("wb", buffering=0) as file:
        while file.write(bytes(2**20)):
            pass


class Nemesis:
    def __init__(self, world, application, seed):
        self.application = application
        self.world, self.bus, self.chance = world, world.bus, random.Random(seed)
        self.injected, self._armed, self._lasting, self._sent = Counter(), set(), {}, []
        self._live = LiveSubmissions(world.bus)
        self._faults = {
            self.kill_at_a_point: 30,
            self.kill: 4,
            self.freeze: 6,
            self.duplicate_an_event: 16,
            self.request: 10,
            self.wake: 3,
            self.kill_a_predictor: 2,
            self.freeze_a_predictor: 2,
            self.kill_the_model_of_an_alias: 3,
            self.take_the_receiver_away: 2,
            self.send_a_hostile_message: 8,
            **({self.kill_the_nats_leader: 1.5} if len(world.nats) > 1 else {}),
            self.restart_nats: 0.5,
            self.take_s3_away: 2,
            self.take_the_hub_away: 2,
            **({self.fill_the_disk: 1.5} if os.path.ismount(world.home / "workloads") else {}),
        }

    async def run(self, faults, pause):
        await self._live.load()
        async with asyncio.TaskGroup() as tasks:
            loops = [tasks.create_task(self._follow()), tasks.create_task(self._submit())]
            while self.injected.total() < faults:
                await asyncio.sleep(self.chance.expovariate(1 / pause))
                (fault,) = self.chance.choices(list(self._faults), list(self._faults.values()))
                if self.injected.total() >= faults / 3:  # However short the run, each kind has its turn.
                    fault = next((each for each in self._faults if each not in self._lasting), fault)
                if fault not in self._lasting or self._lasting[fault].done():
                    self._lasting[fault] = tasks.create_task(self._inject(fault))
                self._count_the_fired()
            for loop in loops:
                loop.cancel()
        for name in self._armed:
            (self.world.doom / name).unlink(missing_ok=True)

    async def kill_at_a_point(self):
        """It counts once it has happened."""
        self._count_the_fired()
        self._armed.add(name := f"{self.chance.choice([*PIPELINE, 'recorder', OUTSIDE])}.{self.chance.choice(POINTS)}")
        (self.world.doom / name).touch()

    async def kill(self):
        self.world.signal(self.chance.choice(self.world.services))
        return True

    async def freeze(self):
        self.world.signal(member := self.chance.choice(self.world.services), signal.SIGSTOP)
        self.world.freezes[member].append(freeze := [time.monotonic(), math.inf])
        await asyncio.sleep(ACK_WAIT * self.chance.uniform(1.5, 4))
        self.world.signal(member, signal.SIGCONT)
        freeze[1] = time.monotonic()
        return True

    async def duplicate_an_event(self):
        if self._sent:
            await self.bus.send(*self.chance.choice(self._sent[-20:]))
        return self._sent

    async def request(self):
        """Whatever step its run is at."""
        created = [body for subject, body in self._sent[-30:] if "submission_id" in body]
        ids = [*self._live.statuses, *(body["submission_id"] for body in created)]
        if ids:
            named = self.chance.choice(ids)
            actions = ["deactivate", "teardown"] if named in self._live.statuses else ["redeploy", "teardown"]
            await self._send(f"submission.requested.{self.chance.choice(actions)}", {"submission_id": named})
        return ids

    async def wake(self):
        for status in self._live.deployed:
            await self._send(Wake.at(**vars(status)), {"submission_id": status.submission_id, "run": status.run})
        return self._live.deployed

    async def send_a_hostile_message(self):
        named = self.chance.choice([*(it for it in self._live.statuses if it != self.application.spare), "none_v1"])
        with suppress(OSError, asyncio.IncompleteReadError):  # That server is down.
            await hostile.publish_raw(
                self.chance.choice(self.world.nats_url.split(",")), *hostile.inbound(self.chance, named)
            )
            return True
        return False

    async def freeze_a_predictor(self):
        """For good."""
        return await self.kill_a_predictor(signal.SIGSTOP, stages=["deploy"])

    async def kill_a_predictor(self, number=signal.SIGKILL, stages=("deploy", "profile")):
        names = [each.name for each in await self.world.runtime.list_workloads() if each.owner.stage in stages]
        names = [name for name in names if name != self.application.spare_server]
        return names and self._signal_workload(self.chance.choice(names), number)

    async def kill_the_model_of_an_alias(self, name=None):
        alias = await self.bus.get(Alias, name=name or self.chance.choice(ALIASES))
        status = await self.bus.get(StatusChanged, submission_id=alias.submission_id)
        server = await server_of(self.bus, status.submission_id, status.run)
        return server and self._signal_workload(server.name, signal.SIGKILL)

    async def take_the_receiver_away(self):
        self.world.receiver.down = True
        await asyncio.sleep(self.chance.uniform(2, 6))
        self.world.receiver.down = False
        return True

    async def kill_the_nats_leader(self):
        leader = (await self.bus.retry_during_outage(lambda: self.bus.js.stream_info("SUBMISSIONS"))).cluster.leader
        return await self._keep_down(*(server for server in self.world.nats if server.name == leader))

    async def restart_nats(self):
        return await self._keep_down(*self.world.nats, number=signal.SIGINT)

    async def take_s3_away(self):
        return await self._keep_down(self.world.garage)

    async def take_the_hub_away(self):
        self.world.hub.down = True
        await asyncio.sleep(self.chance.uniform(2, 6))
        self.world.hub.down = False
        return True

    async def fill_the_disk(self):
        fill(filler := self.world.home / "workloads" / "filler")
        await asyncio.sleep(self.chance.uniform(1, 4))
        filler.unlink()
        return True

    def _signal_workload(self, name, number):
        if (process := Process(self.world.home / "workloads" / name)).alive:
            with suppress(ProcessLookupError, TypeError):
                os.kill(process.pid, number)
                return True
        return False

    async def _keep_down(self, *members, number=signal.SIGKILL):
        self.world.kept_down.update(members)
        for member in members:
            self.world.signal(member, number)
        await asyncio.sleep(self.chance.uniform(1, 5))
        self.world.kept_down.difference_update(members)
        return members

    async def _inject(self, fault):
        if await fault():
            self.injected[fault.__name__.replace("_", " ")] += 1

    def _count_the_fired(self):
        for name in [name for name in self._armed if not (self.world.doom / name).exists()]:
            self._armed.remove(name)
            self.injected[f"kill before its {name.partition('.')[2]}"] += 1

    async def _follow(self):
        async for _ in self._live.follow():
            pass

    async def _submit(self):
        """A measured model makes room for the next."""
        while True:
            if len(self._live.statuses.keys() - set(self.application.models)) < _AT_ONCE:
                repo = self.chance.choice(
                    ["one"] * 4 + ["adapter"] * 2 + ["two", "private", "wrong", "no such", "broken"]
                )
                body = {
                    "model_repo": f"org/{repo}",
                    "request_id": uuid.uuid4().hex,
                    "labels": {"review": REFUSED if self.chance.random() < 0.15 else "fine"},
                    "profile": self.chance.choice(["s0", "s0", "s0", "q4"]),
                    "hardware": self.chance.choice(["cpu", "cpu", "drowsy"]),
                    "dedicated": self.chance.random() < 0.1,
                }
                body |= {"generation_params": {"best_of": 2, "max_output_tokens": self.chance.randint(8, 10)}}
                await self._send(
                    "submission.created", body | ({"hf_token_secret": "token"} if repo == "private" else {})
                )
            for name in set(self.application.models) - self._live.statuses.keys():  # Its server was given up on.
                await self.bus.send("submission.requested.redeploy", {"submission_id": name})
            for status in [it for it in self._live.deployed if it.submission_id not in self.application.models][:-1]:
                measured = [await self.bus.get(Outcome, stage=stage, **vars(status)) for stage in MEASURES]
                if status.kind == "blend" or all(measured):
                    await self._send("submission.requested.deactivate", {"submission_id": status.submission_id})
            await asyncio.sleep(2)

    async def _send(self, subject, body):
        await self.bus.send(subject, body)
        self._sent.append((subject, body))
