import json
import re

import pytest
from playwright.sync_api import expect

from rackgym.agents.contender import pretrained_files
from tests.support import played
from tests.web.rig import choose, marked

SMALL = "/pipeline?model=llm&schedule=Schedule1F1B&versus=&pp_size=2&num_microbatches=3"
LETTERS = {(0x3B, 0x7D, 0xDD, 255): "F", (0x1F, 0x9D, 0x74, 255): "B"}
ROW_HEIGHT = 40
# The pixel in each of some equal slots of time, clear of the labels and of the gaps between ops.
SAMPLE = """(canvas, [slots, y]) => Array.from({length: slots}, (_, slot) =>
    [...canvas.getContext("2d").getImageData((slot + 0.4) / slots * canvas.width, y, 1, 1).data])"""


def drawn(page, rank, slots, timeline=0):
    """A letter for each op at full strength."""
    pixels = page.locator("canvas").nth(timeline).evaluate(SAMPLE, [slots, rank * ROW_HEIGHT + 2])
    return "".join(LETTERS.get(tuple(pixel), ".") for pixel in pixels)


def says(page, verdict):
    expect(page.locator("#verdict")).to_have_text(verdict)
    expect(page.locator("#outcome")).to_have_attribute("aria-busy", "false")


def point_at(page, share):
    canvas = page.locator("canvas")
    canvas.hover(position={"x": canvas.bounding_box()["width"] * share, "y": 10})


def trace_end_us(download):
    events = json.loads(download.path().read_text())["traceEvents"]
    return max(event["ts"] + event["dur"] for event in events if event["ph"] == "X")


@pytest.fixture
def small(page):
    page.goto(SMALL)
    says(page, "Schedule1F1B takes 12")  # (m + p - 1)(F + B)
    return page


def test_it_opens_on_a_learned_policy_and_greedy_with_uneven_microbatches(page):
    page.set_viewport_size({"width": 1280, "height": 650})
    page.goto("/")
    learned = list(pretrained_files("pipeline-v0"))
    expect(page.locator("[name=schedule] [label=Learned] option")).to_have_text(learned)
    names = [page.locator("[name=schedule]").input_value(), "greedy"]
    assert names[0] in learned
    expect(page.locator("#summaries h2")).to_have_text(names)
    for name, tile in zip(names, page.locator("dt:text-is('Makespan') + dd").all(), strict=False):
        makespan = played("pipeline-v0", name).results(0)["makespan"]
        assert float(tile.inner_text()) == pytest.approx(makespan, abs=0.01)
    for _ in ("at the top", "scrolled to the last rank"):
        expect(page.locator("#legend")).to_be_in_viewport(ratio=1)
        expect(page.locator("#axis")).to_be_in_viewport(ratio=1)
        page.locator("canvas").last.evaluate("canvas => canvas.scrollIntoView()")

    page.emulate_media(media="print")
    expect(page.get_by_role("button")).to_have_count(0)
    expect(page.get_by_label("Encoder spread")).to_be_visible()


def test_a_schedule_takes_the_same_time_alone_and_compared(page):
    page.goto("/?model=llm&schedule=Schedule1F1B&versus=&num_microbatches=8")
    says(page, "Schedule1F1B takes 33")
    choose(page, schedule="ZB-V")
    says(page, "ZB-V takes 25.5")
    choose(page, versus="Schedule1F1B")
    says(page, "ZB-V takes 25.5, 22.7 % less than Schedule1F1B's 33")
    assert (drawn(page, 0, 33)[26:], drawn(page, 0, 33, timeline=1)[-2:]) == ("." * 7, "BB")
    choose(page, schedule="GPipe")
    says(page, "Both take 33; GPipe is over the memory cap")


def test_pointing_zooming_and_pinning_all_go_into_the_address(small):
    page, canvas = small, small.locator("canvas")
    assert [drawn(page, rank, 12) for rank in (0, 1)] == ["FF..BBFBB.BB", ".FBBFBBFBB.."]
    upper_half_of_memory = canvas.evaluate(SAMPLE, [12, 26])
    assert "".join(str(int(alpha > 80)) for *_, alpha in upper_half_of_memory) == "011111111000"
    point_at(page, 5 / 12)
    for words in ("B0 on rank 0", "Runs4 to 6", "NeedsB0 on rank 1", "Memory held2"):
        expect(page.locator("#tooltip")).to_contain_text(words)

    point_at(page, 10 / 12)
    page.keyboard.down("Control")
    for _ in range(2):  # Time 10 stays under the pointer, in a window half as wide.
        page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    expect(page).to_have_url(re.compile(r"zoom=(5|4\.99\d*|5\.00\d*)_(11|10\.99)"))
    point_at(page, 0.5)
    page.mouse.down()
    page.mouse.up()
    page.mouse.move(0, 0)
    page.get_by_text("Durations, uneven").click()
    expect(page).to_have_url(re.compile("&pin=1&more=open$"))
    assert drawn(page, 0, 6) == "..BB.."
    page.reload()
    says(page, "Schedule1F1B takes 12")
    assert drawn(page, 0, 6) == "..BB.."
    expect(page.get_by_label("Latency")).to_be_visible()

    page.get_by_role("button", name="Show all").click()
    for key in ("ArrowRight", "ArrowDown", "End", "Enter"):
        canvas.press(key)
    expect(page.locator("#tooltip")).to_contain_text("B2 on rank 1")
    expect(page.get_by_role("button", name="Unpin microbatch 2")).to_be_visible()
    assert drawn(page, 0, 12) == "......F...BB"


def test_back_and_forward_and_addresses_that_cannot_be_shown(small):
    page = small
    choose(page, num_microbatches=5)
    says(page, "Schedule1F1B takes 18")
    page.go_back()
    says(page, "Schedule1F1B takes 12")
    expect(page.get_by_label("Microbatches")).to_have_value("3")
    page.go_forward()
    says(page, "Schedule1F1B takes 18")

    page.goto("/?schedule=Gone&pp_size=four&ranks=2&zoom=x")
    expect(page.get_by_role("alert")).to_contain_text("Schedule: “Gone” is not on offer")
    expect(page.locator("#note")).to_have_text(re.compile("zoom=x.*left out: ranks"))
    assert marked(page) == ["schedule", "pp_size"]
    assert page.goto("/pipelines").status == 404
    expect(page.get_by_role("link", name="pipeline schedules")).to_be_visible()


def test_a_mistake_marks_its_field_in_the_words_of_the_page(small):
    page, alert = small, small.get_by_role("alert")
    page.set_viewport_size({"width": 360, "height": 700})
    choose(page, versus="VPP1F1BSchedule")
    expect(alert).to_contain_text("a microbatch count that is a multiple of the rank count, such")
    assert marked(page) == ["pp_size", "num_microbatches"]
    says(page, "Schedule1F1B takes 12")
    choose(page, versus="", model="encoder", schedule="DistTrainEncoder1F1B")
    page.get_by_text("Durations, uneven").click()
    choose(page, **{"durations.VF": -1})
    expect(alert).to_have_text("Mean of VF: enter a number from 0 to 1,000,000,000.")
    expect(page.locator("canvas")).to_be_hidden()
    choose(page, model="llm", schedule="Schedule1F1B")  # The row is hidden, and blocks nothing.
    says(page, "Schedule1F1B takes 12")
    expect(alert).to_be_hidden()
    assert (marked(page), page.evaluate("document.documentElement.scrollWidth")) == ([], 360)


def test_downloads_follow_the_form_and_do_not_cancel_each_other(small):
    page, held = small, []
    page.get_by_label("Microbatches").fill("5")
    expect(page.locator("#outcome")).to_have_css("opacity", "0.35")
    page.get_by_role("button", name="Download Chrome trace").hover()
    with page.expect_response("**/api/pipeline"):  # The new chart is ready before the release.
        page.mouse.down()
    page.wait_for_timeout(100)
    with page.expect_download(timeout=20_000) as download:
        page.mouse.up()
    assert trace_end_us(download.value) == 18_000
    says(page, "Schedule1F1B takes 18")

    page.route("**/api/pipeline", lambda route: held.append(route))
    for viewer in ("Chrome", "Perfetto"):
        page.get_by_role("button", name=f"Download {viewer} trace").click()
    while len(held) < 2:
        page.wait_for_timeout(20)
    for route, viewer in zip(held, ("chrome", "perfetto"), strict=True):
        with page.expect_download(timeout=20_000) as download:
            route.continue_()
        assert download.value.suggested_filename == f"Schedule1F1B-{viewer}-trace.json"
