import json
from itertools import groupby

import pytest
from playwright.sync_api import expect

LETTERS = {(0x3B, 0x7D, 0xDD, 255): "F", (0x1F, 0x9D, 0x74, 255): "B"}
LANE = 48
# The pixel in each of some equal slots of time, clear of the labels and of the gaps between ops.
SAMPLE = """(canvas, [slots, y]) => Array.from({length: slots}, (_, slot) =>
    [...canvas.getContext("2d").getImageData((slot + 0.4) / slots * canvas.width, y, 1, 1).data])"""


def drawn(canvas, rank, slots):
    pixels = canvas.evaluate(SAMPLE, [slots, rank * LANE + 2])
    return "".join(LETTERS.get(tuple(pixel), ".") for pixel in pixels)


def choose(page, **values):
    for name, value in values.items():
        field = page.locator(f"[name='{name}']")
        field.select_option(value) if name.startswith("scheduler") else field.fill(str(value))
    page.get_by_role("button", name="Simulate").click()


@pytest.fixture
def page(page):
    page.goto("/")
    expect(page.locator("#summaries")).to_contain_text("160 ops, seed 7")
    return page


def test_one_schedule_with_its_details_memory_zoom_and_trace(page):
    choose(page, scheduler_a="Schedule1F1B", pp_size=2, num_microbatches=3)
    expect(page.locator("#verdict")).to_have_text("The step takes 12")  # (m + p - 1)(F + B)
    canvas = page.locator("canvas")
    assert [drawn(canvas, rank, 12) for rank in (0, 1)] == ["FF..BBFBB.BB", ".FBBFBBFBB.."]
    upper_half_of_memory = canvas.evaluate(SAMPLE, [12, 30])
    assert "".join(str(int(alpha > 80)) for *_, alpha in upper_half_of_memory) == "011111111000"

    canvas.hover(position={"x": canvas.bounding_box()["width"] * 5 / 12, "y": 10})
    for words in ("B0 on rank 0", "Runs4 to 6", "NeedsB0 on rank 1", "Memory held2"):
        expect(page.locator("#tooltip")).to_contain_text(words)

    with page.expect_download() as download:
        page.get_by_role("button", name="Download Chrome trace").click()
    events = json.loads(download.value.path().read_text())["traceEvents"]
    assert max(event["ts"] + event["dur"] for event in events if event["ph"] == "X") == 12_000

    page.locator("#zoom").fill("0.5")
    assert drawn(canvas, 0, 6) == "FF..BB"
    page.locator("#gantt").evaluate("scroller => scroller.scrollBy(1e6, 0)")
    expect(page.locator(".axis")).to_contain_text("11")
    assert drawn(canvas, 0, 6) == "FBB.BB"


def test_two_schedules_share_one_time_axis(page):
    choose(page, scheduler_a="GPipe", scheduler_b="ZB-H1", pp_size=2, num_microbatches=3)
    expect(page.locator("#summaries h2")).to_have_text(["GPipe", "ZB-H1"])
    expect(page.locator("#summaries")).to_contain_text("Makespan12")
    expect(page.locator("#verdict")).to_contain_text("ZB-H1 ends")
    slow, fast = page.locator("canvas").all()
    assert drawn(slow, 0, 12) == "FFF...BBBBBB"
    is_painted = [alpha == 255 for *_, alpha in fast.evaluate(SAMPLE, [12, 2])]
    assert [painted for painted, _ in groupby(is_painted)][-2:] == [True, False]
    with page.expect_download() as download:
        page.get_by_role("button", name="Download Perfetto trace").last.click()
    assert json.loads(download.value.path().read_text())["metadata"]["scheduler"] == "ZB-H1"


def test_an_error_replaces_the_chart_until_it_is_fixed(page):
    page.set_viewport_size({"width": 360, "height": 700})
    choose(page, num_microbatches=7)
    expect(page.get_by_role("alert")).to_contain_text("such as 4 or 8, not 7")
    expect(page.locator("canvas")).to_be_hidden()
    choose(page, num_microbatches=4)
    expect(page.locator("canvas")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
