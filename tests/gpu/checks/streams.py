"""The CUDA events that streams record and wait for."""

from typing import Any

from checks.releases import bundled, listed, release_of
from rig import Rig, check, figure


def assert_each_wait_follows_its_record(uses: list[dict[str, Any]]) -> None:
    """In the workload, each record is followed by the other stream's wait for that event."""
    for record, wait in zip(uses[::2], uses[1::2], strict=True):
        assert (record["kind"], wait["kind"]) == ("event record", "stream wait"), (record, wait)
        assert record["name"] == wait["name"] and record["stream"] != wait["stream"], (record, wait)


def outside_the_capture(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The records and waits that streams carried out. Those in the workload's one capture only made a graph."""
    begin, end = (event["start_ns"] for event in events if event["kind"] == "call" and "Capture" in event["name"])
    uses = [event for event in events if event["kind"] in ("event record", "stream wait")]
    return [event for event in uses if not begin < event["start_ns"] < end]


@check()
def waits_between_streams(rig: Rig) -> str:
    results = []
    for library in [*bundled("12.6", "12.9"), rig.tools.cupti(), *listed()]:
        printed = rig.run(rig.traced([rig.tools.compiled("streams.cu")], "--cupti", library))[0]
        events = rig.report("events")
        uses = outside_the_capture(events)
        waits = [event for event in uses if event["kind"] == "stream wait"]
        release = release_of(rig)
        if release == "12.8":
            assert not uses, "12.8 must record neither"
            continue
        assert len(waits) == 2 * figure(printed, "turns"), f"{release}: {len(waits)} waits"

        working = {event["stream"] for event in events if event["kind"] == "kernel"}
        assert {(wait["device"], wait["stream"] in working) for wait in waits} == {(0, True)}, release
        assert len({wait["name"] for wait in waits}) == 2, f"{release}: the workload has two events"
        if release == "12.9":
            assert uses == waits, f"{release} must not record events"
        else:
            assert_each_wait_follows_its_record(uses)
        results.append(f"{release}: {len(uses) - len(waits)} records, {len(waits)} waits")
    return ", ".join(results)
