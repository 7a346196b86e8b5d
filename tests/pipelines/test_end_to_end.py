import pytest

from tests.support.machine import wait_until
from tests.support.rig import Rig


@pytest.mark.full
@pytest.mark.spark
@pytest.mark.timeout(1800)
def test_a_thousand_counters_reach_silver_through_every_fault(tmp_path):
    with Rig(tmp_path, tmp_path / "plant", tags=1000, hz=1) as rig:

        def let_count(steps):
            rig.publish()
            goal = rig.server.count + steps
            wait_until(lambda: rig.server.count >= goal, "the counters to go on")

        let_count(3)
        rig.network.cut()
        let_count(4)
        rig.network.mend()
        rig.kafka.stop()
        let_count(4)
        rig.kafka.start()
        for name in ("ingest", "refine"):
            rig.wait_until_busy(name)
            rig.kill(name)
            rig.revive()
            let_count(2)
        lossless_until = rig.server.times[-1]

        rig.kill("collect")
        let_count(3)
        rig.revive()
        let_count(10)
        rig.server.stop()
        rig.server.start()
        rig.server.step(3)  # Before the collector is back, as a rule.
        rig.server.resume()
        let_count(10)
        rig.finish()

        fates = rig.audit()
        assert (fates["lost"], fates["doubled"]) == (0, 0), fates
        assert fates["pending"] == fates["reject"] == rig.rounds
        gap_ends = [end for (end,) in rig.read("silver.gaps", "end_time")]
        assert min(gap_ends) > lossless_until
