import re

import pytest
from playwright.sync_api import expect

from rackgym.agents.baselines import baselines_of
from tests.support import played, shared_file
from tests.web.rig import choose, marked, serving, wait_until

# How far the lowest voltage is drawn below the band, in heights of the band.
SAG = """card => {
    const [line, band] = ["[data-name=lowest]", ".band"].map(s => card.querySelector(s).getBBox());
    return (line.y + line.height - band.y - band.height) / band.height;
}"""
POWER_WIDTH = "card => card.querySelector('[data-name=power]').getBBox().width"
ONE_MODEL = "/grid?scenario=&speed=&controlMode=baseline"


def tile(card, name):
    return float(card.locator(f"dt:text-is('{name}') + dd").inner_text().replace(",", ""))


def ended(page, *outcomes):
    expect(page.locator("#runs").get_by_role("status")).to_have_text(list(outcomes))
    return page.locator("#runs .card").all()


def test_the_opening_scenario_is_one_where_control_matters(page):
    page.set_viewport_size({"width": 1280, "height": 750})
    page.goto("/grid?durationS=1200&speed=")  # Far enough into the training job.
    titles = ["No control", re.compile("."), re.compile("Learned")]
    expect(page.locator("#runs h2")).to_have_text(titles)
    idle, *controlled = ended(page, "Done", "Done", "Done")

    assert controlled[0].get_attribute("data-mode") == next(iter(baselines_of("grid-v0")))
    assert idle.evaluate(SAG) > 0.05
    assert idle.locator(".batch path").count() == idle.locator("[data-value='128']").count() == 5
    power = idle.locator("[data-name=power]")
    for card in controlled:
        assert tile(card, "Violation, pu·s") < tile(idle, "Violation, pu·s") / 5
        assert card.locator(".batch path").count() > 5
        ghost, own = (card.locator(f".power [data-name={name}]") for name in ("ghost", "power"))
        assert ghost.get_attribute("d") == power.get_attribute("d") != own.get_attribute("d")
    expect(idle.locator("figure").first).to_be_in_viewport(ratio=1)  # With its legend and axis.
    idle.locator(".voltage").hover()
    expect(page.locator("#tooltip")).to_contain_text("Llama-3.1-405Bbatch 128")


def test_a_long_run_keeps_its_deepest_dip_and_zooms_to_single_seconds(page):
    page.goto("/grid?durationS=7300&speed=&controlMode=baseline")
    (card,) = ended(page, "Done")
    task = played("grid-v0", "none", scenario="fixed-hour", duration_s=7300)
    lowest_pu = task.results(0)["min_voltage_pu"]
    assert 0.95 - 0.1 * card.evaluate(SAG) == pytest.approx(lowest_pu, abs=1e-4)  # 0.1 pixels
    for key in ["ArrowRight"] * 2 + ["+"] * 10 + ["ArrowRight"]:
        card.locator(".power").press(key)
    expect(page.locator("#tooltip")).to_contain_text("No control at 74 s")
    expect(page).to_have_url(re.compile(r"&zoom=72\.9\d*_82\.9"))
    expect(card.locator(".voltage .tick")).to_contain_text(["73", "74", "82"])


def test_one_model_opens_on_a_sag_that_control_ends_and_the_address_holds_it(page):
    page.goto(ONE_MODEL)
    (idle,) = ended(page, "Done")
    bus = page.locator("[name=targetBus] :checked").inner_text()
    expect(idle.locator("figcaption").first).to_contain_text(f"Bus {bus}")
    assert idle.locator("[data-name=bus]").get_attribute("d").count("L") > 100
    page.get_by_label("OFO, tuned").check()
    idle, tuned = ended(page, "Done", "Done")
    assert tile(tuned, "Violation, pu·s") < tile(idle, "Violation, pu·s") / 5

    before = page.locator("#runs").inner_text()
    page.get_by_label("Source, pu").fill("1.01")
    expect(page.locator("#outcome")).to_have_css("opacity", "0.35")
    page.get_by_label("Source, pu").blur()
    ended(page, "Done", "Done")
    after = page.locator("#runs").inner_text()
    for move, expected in ((page.reload, after), (page.go_back, before)):
        move()
        ended(page, "Done", "Done")
        assert page.locator("#runs").inner_text() == expected
    assert before != after


def test_what_runs_is_what_the_form_says(page):
    page.goto(f"{ONE_MODEL}&durationS=20")
    for replicas in ("-500", "0", "", "300-400"):
        choose(page, numReplicas=replicas)
        expect(page.locator("#error")).to_have_text(
            "Replicas: enter a whole number from 1 to 1,000,000."
        )
        expect(page.locator("#runs")).to_be_hidden()
    choose(page, numReplicas=1, substationVoltage="", maxNumSeqs=3)
    expect(page.locator("#error")).to_contain_text("First batch size: enter a whole number from 8")
    assert marked(page) == ["maxNumSeqs", "substationVoltage"]
    choose(page, substationVoltage=1, maxNumSeqs=64, numReplicas=3)
    expect(page.locator("#note")).to_contain_text("3 became 8, since replicas fill whole servers")
    expect(page.get_by_label("Replicas")).to_have_value("8")
    ended(page, "Done")


def test_each_card_stays_and_gives_its_own_reason(page):
    case = "targetBus=9&substationVoltage=1&numReplicas=11460&durationS=20"
    page.goto(f"{ONE_MODEL}&controlMode=ofo&controlMode=rule&{case}")
    failed = page.locator("[data-mode=ofo]")
    expect(failed.get_by_role("alert")).to_contain_text("at bus 634; lower the load or choose")
    expect(failed.get_by_role("status")).to_have_text(re.compile("Failed"))
    expect(page.locator("#runs h2:visible")).to_have_text(["No control", "OFO", "Rule"])
    expect(page.locator("#error")).to_be_hidden()
    assert marked(page) == ["numReplicas"]


def test_streaming_a_frozen_server_and_stopping_on_a_phone(page, server):
    page.set_viewport_size({"width": 360, "height": 700})
    page.clock.install()
    page.goto("/grid?scenario=&speed=1&controlMode=baseline")
    (card,) = ended(page, re.compile(r"^\d+ s$"))
    early_width = card.evaluate(POWER_WIDTH)
    wait_until(lambda: card.evaluate(POWER_WIDTH) > early_width)
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    held, silence = [], page.get_by_text("The server has stopped answering")
    expect(silence).to_be_hidden()
    page.route("**/api/ping", lambda route: held.append(route), times=1)
    while not held:
        page.clock.run_for(1000)
    page.clock.run_for(5000)
    expect(silence).to_be_visible()
    held[0].continue_()
    expect(silence).to_be_hidden()

    page.get_by_role("button", name="Stop").click()
    ended(page, re.compile(r"Stopped at \d+ s"))
    wait_until(lambda: server.get("/api/grid").json()["streams"]["running"] == 0)


def test_another_feeder_offers_only_what_runs_on_it(browser, tmp_path):
    feeder = shared_file("grid", "data", "feeders", "datacenter", "ieee123", "IEEE123Bus.dss")
    with serving(tmp_path, feeder=[f"ieee123={feeder}"]) as server, browser.new_page() as page:
        page.goto(f"{server.base_url}{ONE_MODEL}&controlMode=tap_schedule&durationS=20")
        ended(page, "Done", "Done")
        choose(page, topology="ieee123")
        expect(page.get_by_label("Tap schedule")).to_have_count(0)
        (card,) = ended(page, "Done")
        assert 0 < card.evaluate(SAG) < 0.2
