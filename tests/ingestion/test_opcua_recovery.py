"""Breaks of every kind. Each count must arrive once, or lie in a recorded gap."""

import asyncio
import dataclasses
from contextlib import ExitStack

import pytest
from asyncua import ua
from asyncua.server.internal_subscription import InternalSubscription
from asyncua.server.subscription_service import SubscriptionService

from tests.support.collector import Collector, opcua_section
from tests.support.machine import wait_until
from tests.support.network import Proxy
from tests.support.opcua import FIRST_NODE, CounterServer


@pytest.fixture
def begin(tmp_path):
    """Start a server, a proxy before it and a collector, and wait for the first values."""
    with ExitStack() as stack:

        def begin(*lines, nodes=None, settings="", **options):
            server = stack.enter_context(CounterServer(**options))
            proxy = stack.enter_context(Proxy(server.port))
            section = opcua_section(proxy.url, nodes or server.nodes, *lines)
            collector = stack.enter_context(Collector(tmp_path, section, settings))
            collector.wait_for_count(0, server.tags)
            return server, proxy, collector

        yield begin


def lose_a_message(server, proxy, counts=5):
    """Cut the network just before the server answers a Publish, then count on."""
    (subscription,) = server.subscriptions
    processor = subscription.pub_request_callback.__self__

    async def cut_and_count():
        while not processor._publish_requests:
            await asyncio.sleep(0.01)
        proxy.cut()
        await server.count_up()

    server.run(cut_and_count())
    wait_until(lambda: proxy.swallowed and not subscription._triggered_datachanges, "the answer")
    server.step(counts - 1)


def catch_up(server, collector):
    server.step()
    collector.wait_for_count(server.count, server.tags)
    return collector.landed()


def assert_whole(server, delivered):
    everything = list(range(server.count + 1))
    assert delivered.numbers == {f"c{i}": everything for i in range(server.tags)}
    assert delivered.gaps == []


def test_a_network_cut_and_kill_9_lose_nothing(begin):
    server, proxy, collector = begin()
    (subscription,) = server.subscriptions
    lose_a_message(server, proxy)
    proxy.mend()
    assert_whole(server, catch_up(server, collector))

    lose_a_message(server, proxy)
    collector.kill()
    proxy.mend()
    collector.start()
    assert_whole(server, catch_up(server, collector))
    assert server.subscriptions == [subscription]
    wait_until(lambda: not subscription._not_acknowledged_results, "all to be acknowledged")


@pytest.mark.full
def test_a_cut_that_nobody_announces_is_noticed(begin):
    server, proxy, collector = begin()
    lose_a_message(server, proxy)
    collector.wait_for_log("no answer in time")
    proxy.mend()
    assert_whole(server, catch_up(server, collector))


def test_a_message_that_cannot_be_sent_again_is_a_gap(begin):
    server, proxy, collector = begin()
    lose_a_message(server, proxy)
    server.subscriptions[0]._not_acknowledged_results.clear()
    proxy.mend()

    (gap,) = collector.wait_for_gaps()
    delivered = catch_up(server, collector)
    assert gap.reason == "the connection was lost; the server could not send a message again"
    assert delivered.numbers["c0"] == [0, 2, 3, 4, 5, 6]
    assert server.unexplained(delivered) == []


def test_a_response_that_cannot_be_decoded_is_a_gap(begin, monkeypatch):
    server, _, collector = begin()
    pop = InternalSubscription._pop_triggered_datachanges

    def pop_garbled(subscription, result, limit=None):
        count = pop(subscription, result, limit)
        if count:
            data_change = ua.NodeId(ua.ObjectIds.DataChangeNotification_Encoding_DefaultBinary)
            garbled = ua.ExtensionObject(data_change, b"\x03\0\0\0" + b"\xff" * 40)
            result.NotificationMessage.NotificationData = [garbled]
        return count

    with monkeypatch.context() as patch:
        patch.setattr(InternalSubscription, "_pop_triggered_datachanges", pop_garbled)
        server.step()
        (gap,) = collector.wait_for_gaps()
    delivered = catch_up(server, collector)
    assert "could not be decoded" in gap.reason
    assert (delivered.numbers["c0"], server.unexplained(delivered)) == ([0, 2], [])


def test_after_a_restart_all_tags_are_subscribed_within_a_limit_stated_or_not(begin, monkeypatch):
    create = SubscriptionService.create_monitored_items
    sizes = []

    async def create_a_few(service, params, *more, **options):
        sizes.append(len(params.ItemsToCreate))
        if sizes[-1] > 6:
            raise ua.UaStatusCodeError(ua.StatusCodes.BadTooManyOperations)
        return await create(service, params, *more, **options)

    async def state_the_limit(server):
        limit = ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall
        await server.get_node(ua.NodeId(limit)).write_value(6, ua.VariantType.UInt32)

    monkeypatch.setattr(SubscriptionService, "create_monitored_items", create_a_few)
    server, _, collector = begin(tags=20)
    server.step(3)
    collector.wait_for_count(3, 20)
    server.stop()
    sizes.clear()
    server.prepare = state_the_limit
    server.start().step(3)

    (gap,) = collector.wait_for_gaps()
    delivered = catch_up(server, collector)
    assert sizes == [6, 6, 6, 2]
    assert (gap.tag, gap.reason) == (None, "the connection was lost; the server restarted")
    assert server.unexplained(delivered) == []
    assert collector.metric("millpond_gaps_total") == 1


def test_a_shifted_namespace_index_never_brings_another_nodes_values(begin):
    async def take_the_old_index(server):
        index = await server.register_namespace("urn:newcomer")
        for i in range(2):
            name, value = ua.QualifiedName(f"x{i}", index), ua.Variant(-1.0, ua.VariantType.Double)
            await server.nodes.objects.add_variable_with_id(
                ua.NodeId(FIRST_NODE + i, index), name, value
            )

    nodes = 'nodes = { c0 = "nsu=urn:plant;i=10000", c1 = "ns=2;i=10001" }'
    server, _, collector = begin(nodes=nodes, tags=2)
    server.stop()
    server.prepare = take_the_old_index
    server.start()
    assert server.namespace == 3
    assert {tag: set(numbers) for tag, numbers in catch_up(server, collector).numbers.items()} == {
        "c0": {0, 1},
        "c1": {0, 1},
    }


def test_nodes_absent_for_one_restart_are_taken_up_again(begin):
    nodes = 'nodes = { c1 = "nsu=urn:plant;i=10001" }\nbrowse = ["Machine/*"]'
    server, _, collector = begin(nodes=nodes)
    server.stop()
    server.tags = 1
    server.start()
    collector.wait_for_log("2 of its nodes can't be collected")
    server.step(2)
    for i in (1, 2):
        server.run(server.add_counter(i))
    server.tags = 3

    gaps = collector.wait_for_gaps(3)
    assert [gap.tag for gap in gaps] == [None, "c1", "Machine/c2"]
    assert catch_up(server, collector).numbers["c1"] == [0, 2, 3]
    assert gaps[1].start_us < server.times[1].timestamp() * 1e6 < gaps[1].end_us
    assert collector.metric("millpond_missing") == 0


@pytest.mark.full
def test_a_node_deleted_and_added_while_connected_is_taken_up_again(begin):
    server, _, collector = begin(tags=1)
    server.run(server.server.delete_nodes([server.counters.pop()]))
    collector.wait_for_log("c0 (BadNodeIdUnknown)")
    server.step(2)
    server.run(server.add_counter(0))
    assert [gap.tag for gap in collector.wait_for_gaps()] == ["c0"]
    assert server.unexplained(catch_up(server, collector)) == []


def test_a_queue_that_overflows_without_a_word_is_a_gap(begin):
    server, proxy, collector = begin("queue = 10")
    lose_a_message(server, proxy, counts=30)
    proxy.mend()

    (gap,) = collector.wait_for_gaps()
    delivered = catch_up(server, collector)
    assert gap.reason == "the connection was lost; the server's queue was full"
    assert delivered.numbers["c0"] == [0, 1, *range(21, 32)]
    assert server.unexplained(delivered) == []


def test_a_stop_leaves_a_hole_that_history_fills_where_the_server_has_it(begin):
    server, _, collector = begin()
    history = server.server.iserver.history_manager
    history.storage.max_history_data_response_size = 4
    server.run(server.server.historize_node_data_change(server.counters[0], count=0))
    server.run(server.server.historize_node_data_change(server.counters[1], count=3))
    wait_until(lambda: len(history.storage._datachanges[server.counters[0].nodeid]), "history")
    wait_until(lambda: server.seconds_since(0) > 2, "count 0 to lie before the hole")
    server.step()
    collector.stop()
    assert len(server.subscriptions) == 1  # The historian's own.
    server.step(10)
    wait_until(
        lambda: len(history.storage._datachanges[server.counters[0].nodeid]) == 12, "history"
    )
    collector.start()

    gaps = collector.wait_for_gaps(2)
    delivered = catch_up(server, collector)
    assert [gap.tag for gap in gaps] == ["c1", "c2"]
    assert set(delivered.numbers["c0"]) == set(range(13))
    assert {9, 10, 11} <= set(delivered.numbers["c1"])
    assert server.unexplained(delivered) == []


def test_the_value_that_reports_an_overflow_is_not_doubled_by_history(begin, monkeypatch):
    server, _, collector = begin(tags=1)
    (ours,) = server.subscriptions
    server.run(server.server.historize_node_data_change(server.counters[0], count=0))
    history = server.server.iserver.history_manager.storage._datachanges[server.counters[0].nodeid]
    enqueue, late = InternalSubscription.enqueue_datachange_event, []

    async def overflow(subscription, number, event, size):
        if subscription is not ours:
            await enqueue(subscription, number, event, size)
            return
        flagged = dataclasses.replace(event.Value, StatusCode=ua.StatusCode(0x480))
        late[:] = ours, number, ua.MonitoredItemNotification(event.ClientHandle, flagged), size

    monkeypatch.setattr(InternalSubscription, "enqueue_datachange_event", overflow)
    server.step(3)
    wait_until(lambda: len(history) == 4, "history")
    server.run(enqueue(*late))
    collector.wait_for_count(2, 1)
    readings = {(row["number"], row["status"]) for row in collector.landed().samples}
    assert readings == {(0, 0), (1, 0), (2, 0), (3, 0x480)}


def test_a_full_spool_pushes_back_raises_the_alarm_and_records_the_gap(begin, tmp_path):
    server, _, collector = begin("queue = 50", settings="spool_mb = 0.001")
    landing, aside = tmp_path / "lake" / "landing", tmp_path / "aside"
    landing.rename(aside)
    landing.touch()  # A file in the folder's place.
    server.step(40)
    collector.wait_for_log("ALARM: the spool is full")
    held = collector.metric("millpond_spool_bytes")
    server.step(200)
    (subscription,) = server.subscriptions
    wait_until(lambda: subscription._publish_cycles_count > 5, "the server to be kept waiting")
    assert collector.metric("millpond_spool_full") == 1
    assert collector.metric("millpond_spool_bytes") == held
    landing.unlink()
    aside.rename(landing)

    (gap,) = collector.wait_for_gaps()
    delivered = catch_up(server, collector)
    assert gap.reason == "the spool was full; the server's queue was full"
    assert delivered.numbers["c0"] == [*range(41), *range(191, 242)]
    assert server.unexplained(delivered) == []


def test_a_stop_while_the_server_is_down_records_the_gap_so_far(begin):
    server, _, collector = begin()
    server.stop()
    collector.wait_for_log("Trying again")
    collector.stop()
    (gap,) = collector.landed().gaps
    assert gap.reason.startswith("the connection was lost")
    assert gap.end_us > gap.start_us


@pytest.mark.full
def test_a_changed_config_replaces_the_subscription_that_kill_9_left(begin, tmp_path):
    server, _, collector = begin()
    collector.kill()
    config = tmp_path / "millpond.toml"
    config.write_text(config.read_text().replace("c0 =", "renamed ="))
    collector.start()
    collector.wait_for_gaps()
    assert catch_up(server, collector).numbers["renamed"] == [0, 1]
    assert len(server.subscriptions) == 1


def test_the_collector_backs_off_from_a_rate_at_which_delivery_collapses(begin, monkeypatch):
    create = SubscriptionService.create_monitored_items
    enqueue = InternalSubscription.enqueue_datachange_event
    asked = []

    async def note_the_rate(service, params, *more, **options):
        asked.append(params.ItemsToCreate[0].RequestedParameters.SamplingInterval)
        return await create(service, params, *more, **options)

    async def drop_most_if_fast(subscription, number, event, size):
        if asked[-1] >= 100 or event.Value.to_python() % 40 == 0:
            await enqueue(subscription, number, event, size)

    monkeypatch.setattr(SubscriptionService, "create_monitored_items", note_the_rate)
    monkeypatch.setattr(InternalSubscription, "enqueue_datachange_event", drop_most_if_fast)
    server, _, collector = begin()
    server.resume()
    collector.wait_for_log("Backing off to a sample every 100 ms")

    (gap,) = collector.wait_for_gaps()
    server.pause()
    assert "delivery collapsed" in gap.reason
    assert asked == [0, 100]
    assert collector.metric("millpond_backed_off_seconds") == 0.1
    assert server.unexplained(catch_up(server, collector)) == []
