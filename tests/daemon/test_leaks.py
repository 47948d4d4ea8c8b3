"""An agent is charged with the memory that it keeps, and with no other."""

import weakref

from paperdesk.daemon.data import slices
from paperdesk.daemon.supervision import leaks
from paperdesk.daemon.supervision.protocol import GB, STEP, PluginCall, SharedState

from tests.daemon.helpers import configure, run_live, save
from tests.daemon.test_slices import shrink
from tests.markets import bars_of, walks


def test_slices_that_one_account_reads_and_another_frees_count_against_neither(cli, monkeypatch):
    shrink(monkeypatch, 30, 6)
    panels, new_slice, meters, begin = [], slices.SliceSource._new_slice, [], leaks.LeakMeter.begin

    def noted(*arguments):
        panels.append(weakref.ref((made := new_slice(*arguments)).panel))
        return made

    monkeypatch.setattr(slices.SliceSource, "_new_slice", noted)
    monkeypatch.setattr(leaks.LeakMeter, "begin", lambda own, *given: meters.append(own) or begin(own, *given))
    monkeypatch.setattr(leaks, "_MEASURED_FROM", -1)
    monkeypatch.setattr(leaks, "_bytes_in_use", lambda: sum(panel() is not None for panel in panels))
    save(bars_of(walks(0, 60)))
    configure(one='agent = "hold", market = "us"', two='agent = "hold", market = "us"')
    run_live("2016-01-04 15:00", "2016-03-15 22:00")
    assert len(panels) > 3
    assert dict(meters[0]._kept) == {"one": 0, "two": 0}


def test_garbage_that_is_collected_later_is_no_leak(monkeypatch):
    meter, step, size = leaks.LeakMeter(SharedState(resident_bytes=int(GB))), PluginCall("account", "a", STEP, 1, 1), GB
    monkeypatch.setattr(leaks, "_bytes_in_use", lambda: size)
    verdicts = []
    for freed in [0.3] * 10 + [0] * 4:
        meter.begin("a", 1)
        size += 0.3 * GB
        verdicts.append(meter.is_over_limit(step))
        meter.end("a")
        size -= freed * GB
    assert verdicts == [False] * 13 + [True]
