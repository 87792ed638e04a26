import os
import random
import signal
import time

import psutil

from hushgrid_protocol.frames import MAX_MESSAGE_BYTES, WIRE_VERSION, Header, seal_frame
from hushgrid_protocol.units import DAY_S, HOUR_S
from services import scenarios
from services.stack import MONDAY_S, Stack, make_site
from services.truth import Truth, check_until_monday


def test_killing_any_process_loses_nothing(tmp_path, mosquitto):
    scenarios.crashes(tmp_path / "site", mosquitto, kills=4, seed=1)


def test_a_day_without_the_broker_loses_nothing(tmp_path, mosquitto):
    scenarios.outage(tmp_path / "site", mosquitto, "broker")


def test_full_disks_lose_nothing_once_freed(tmp_path, mosquitto, program):
    program("unshare"), program("nsenter")
    scenarios.full_disks(tmp_path / "site", mosquitto)


def test_a_thousand_connections_report_once_to_an_aggregator_that_pauses(tmp_path, mosquitto):
    site = make_site(tmp_path / "site", 1000, speed=4 * HOUR_S, alpha=40)  # Six frames a meter.
    with Stack(site, mosquitto) as stack:
        stack.start_all("--connections", 1000, "--days", 1)
        broker = psutil.Process(mosquitto.process.pid)
        stack.wait(lambda: len(broker.net_connections()) > 1000)
        stack.processes["aggregator"].send_signal(signal.SIGSTOP)
        time.sleep(4)  # Past the first resend, which overflows the broker's queue.
        stack.processes["aggregator"].send_signal(signal.SIGCONT)
        Truth(site, MONDAY_S + DAY_S, closing=True).check(stack)
        assert stack.metric("aggregator", "readings_total", fate="released") == 24_000
        assert stack.metric("aggregator", "dropped_messages_total", reason="duplicate")


def test_a_flood_is_counted_and_dropped_while_meters_are_served(tmp_path, mosquitto):
    site, dice = make_site(tmp_path / "site"), random.Random(0)
    topics = site.deployment.topics

    def forged(meter):
        header = Header(WIRE_VERSION, 0, 2, 1, meter, MONDAY_S // HOUR_S)
        return seal_frame(header, dice.randbytes(512), os.urandom(32), b"")

    def flood(rounds):
        """Return the aggregator's memory afterwards. A round is about 1.3 MB."""
        for _ in range(rounds):
            for _ in range(200):
                garbage = dice.randbytes(dice.randrange(2000))
                for payload in (garbage, forged(dice.randrange(1000, 1 << 32)), forged(1)):
                    stack.tap.client.publish(topics.frames(0), payload)
            for topic in (topics.bulletins, topics.requests, topics.acks(0), topics.notices) * 20:
                stack.tap.client.publish(topic, dice.randbytes(dice.randrange(2000)))
            last = stack.tap.client.publish(topics.frames(0), bytes(MAX_MESSAGE_BYTES + 1))
            last.wait_for_publish(30)
        return psutil.Process(stack.processes["aggregator"].pid).memory_info().rss

    with Stack(site, mosquitto) as stack:
        stack.start_all()
        stack.wait_for_traffic("bulletins")
        before = flood(10)
        assert flood(60) - before < 20 << 20
        check_until_monday(stack)
        for reason in ("malformed", "oversized", "unknown_meter", "not_authentic"):
            assert stack.metric("aggregator", "dropped_messages_total", reason=reason), reason
        for name in stack.processes:
            assert stack.metric(name, "dropped_messages_total", reason="malformed")
            assert len(stack.log(name).read_text().splitlines()) < 10
