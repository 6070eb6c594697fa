import re

from playwright.sync_api import expect

from tests.web.rig import wait_until

# How far the lowest voltage is drawn below the band, in pixels.
SAG = """card => {
    const bottom = (selector) => card.querySelector(selector).getBoundingClientRect().bottom;
    return bottom("[data-name=lowest]") - bottom(".band");
}"""
POWER_WIDTH = "card => card.querySelector('[data-name=power]').getBBox().width"


def tile(card, name):
    return float(card.locator(f"dt:text-is('{name}') + dd").inner_text().replace(",", ""))


def test_the_opening_scenario_is_one_where_control_matters(page):
    page.goto("/grid?durationS=1200&speed=")  # Far enough into the training job.
    expect(page.locator("#runs h2")).to_have_text(["No control", "OFO", "PPO"])
    idle, *controlled = page.locator("#runs .card").all()
    expect(page.locator("#runs").get_by_role("status")).to_have_text(["Done"] * 3)

    assert idle.evaluate(SAG) > 5
    assert idle.locator(".batch path").count() == idle.locator("[data-value='128']").count() == 5
    power = idle.locator("[data-name=power]")
    for card in controlled:
        assert tile(card, "Violation, pu·s") < tile(idle, "Violation, pu·s") / 5
        assert card.locator(".batch path").count() > 5
        ghost, own = (card.locator(f".power [data-name={name}]") for name in ("ghost", "power"))
        assert ghost.get_attribute("d") == power.get_attribute("d") != own.get_attribute("d")
    idle.locator(".voltage").hover()
    expect(page.locator("#tooltip")).to_contain_text("Llama-3.1-405B128")


def test_one_model_an_error_streaming_and_stopping(page, server):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto("/grid?speed=1")
    page.get_by_label("Scenario").select_option("")
    page.get_by_label("First batch size").fill("3")
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("alert")).to_contain_text("maxNumSeqs")

    page.get_by_label("First batch size").fill("64")
    page.get_by_label("PPO").uncheck()
    page.get_by_role("button", name="Run").click()
    expect(page.locator("[data-mode=baseline] .batch [data-value='64']")).to_have_count(1)
    expect(page.get_by_role("alert")).to_be_hidden()
    idle = page.locator("[data-mode=baseline]")
    early_width = idle.evaluate(POWER_WIDTH)
    wait_until(lambda: idle.evaluate(POWER_WIDTH) > early_width)
    expect(idle.get_by_role("status")).to_have_text(re.compile(r"^\d+ s$"))
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#runs").get_by_role("status")).to_have_text(["Stopped"] * 2)
    wait_until(lambda: server.get("/api/grid").json()["streams"]["running"] == 0)
