"""asyncua's OPC UA server, on a thread of the test's process."""

import asyncio
import json
import threading
from datetime import UTC, datetime

from asyncua import Server, ua

from tests.support.machine import free_port

NAMESPACE = "urn:plant"
FIRST_NODE = 10000


def counter_nodes(tags):
    """Return the `nodes = {...}` line of a config for the counters c0, c1, ..."""
    nodes = (f"c{i} = {json.dumps(f'nsu={NAMESPACE};i={FIRST_NODE + i}')}" for i in range(tags))
    return f"nodes = {{ {', '.join(nodes)} }}"


def microseconds(time):
    return round(time.timestamp() * 1e6)


class CounterServer:
    """Variables Machine/c0, c1, ... that all hold `.count`, which starts at 0.

    It goes up by one with `step()`, or `hz` times a second between `resume()` and `pause()`, and
    carries on after `stop()` and `start()`. `.times[count]` is a count's source time.
    `prepare(server)` and `extend(server, namespace_index)` are awaited before and after the
    counters are added. Also a context manager.
    """

    def __init__(self, tags=3, hz=10, prepare=None, extend=None):
        self.tags, self.hz, self.prepare, self.extend = tags, hz, prepare, extend
        self.port = free_port()
        self.url = f"opc.tcp://127.0.0.1:{self.port}"
        self.nodes = counter_nodes(tags)
        self.times = [datetime.now(UTC)]
        self.server = self._ticker = None

    @property
    def count(self):
        return len(self.times) - 1

    def start(self):
        started = threading.Event()

        async def serve():
            self._loop, self._stopped = asyncio.get_running_loop(), asyncio.Event()
            started.set()
            await self._stopped.wait()

        self._thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
        self._thread.start()
        started.wait()
        self.run(self._start())
        return self

    def stop(self):
        if self.server:
            self.pause()
            self.run(self.server.stop())
            self._loop.call_soon_threadsafe(self._stopped.set)
            self._thread.join()
            self.server = None

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    def run(self, coroutine):
        """Run a coroutine on the server's thread, and return its result."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)

    def step(self, times=1):
        async def steps():
            for _ in range(times):
                await self.count_up()

        self.run(steps())

    @property
    def subscriptions(self):
        return list(self.server.iserver.subscription_service.subscriptions.values())

    def seconds_since(self, count):
        return (datetime.now(UTC) - self.times[count]).total_seconds()

    def unexplained(self, delivered):
        """Return the (tag, count) pairs that were neither delivered nor lie in a recorded gap."""
        numbers, gaps, missing = delivered.numbers, delivered.gaps, []
        for tag in (f"c{i}" for i in range(self.tags)):
            spans = [(gap.start_us, gap.end_us) for gap in gaps if gap.tag in (None, tag)]
            for count in set(range(self.count + 1)) - set(numbers[tag]):
                if not any(a <= microseconds(self.times[count]) <= b for a, b in spans):
                    missing.append((tag, count))
        return missing

    def resume(self):
        async def tick():
            while self._is_ticking:
                await self.count_up()
                await asyncio.sleep(1 / self.hz)

        self._is_ticking = True
        self._ticker = asyncio.run_coroutine_threadsafe(tick(), self._loop)

    def pause(self):
        """Stop counting, and return the last count."""
        if self._ticker:
            self._is_ticking = False
            self._ticker.result(120)
            self._ticker = None
        return self.count

    async def _start(self):
        self.server = server = Server()
        await server.init()
        server.set_endpoint(self.url)
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        if self.prepare:
            await self.prepare(server)
        self.namespace = index = await server.register_namespace(NAMESPACE)
        self.machine = await server.nodes.objects.add_object(index, "Machine")
        self.counters = []
        for i in range(self.tags):
            await self.add_counter(i)
        if self.extend:
            await self.extend(server, index)
        await server.start()

    async def add_counter(self, i):
        node_id = ua.NodeId(FIRST_NODE + i, self.namespace)
        name = ua.QualifiedName(f"c{i}", self.namespace)
        self.counters.append(
            await self.machine.add_variable_with_id(node_id, name, self._value().Value)
        )
        await self.server.write_attribute_value(node_id, self._value())

    async def count_up(self):
        self.times.append(datetime.now(UTC))
        value = self._value()
        for counter in self.counters:
            await self.server.write_attribute_value(counter.nodeid, value)

    def _value(self):
        time = self.times[-1]
        return ua.DataValue(
            ua.Variant(float(self.count), ua.VariantType.Double), ua.StatusCode(), time, time
        )
