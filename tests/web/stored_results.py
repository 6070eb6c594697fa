"""A folder that the real commands wrote, once for all the tests that look at results."""

from contextlib import chdir

from rackgym.cli import main

FILL = "--env cluster-fill-v0 --num-node 8"
TRAINING = f"{FILL} --agent es --steps 4000 --pairs 2 --validations 2 --validation-episodes 2"
COMMANDS = [
    f"sweep {TRAINING} --seeds 1 --episodes 4 --grid sigma=0.1,0.2 --out sweep",
    f"plan {FILL} --policy fgd --episodes 2 --find demand --values 0.5 1.3 --out plan"
    " --target allocation_pct>=60",
    f"evaluate {FILL} --policy fgd --episodes 2 --grid demand=0.5,0.9 --out grid",
]
A4_TEXT_PX = 703  # 210 mm, less two margins of 12 mm.
SHAPES = {"phone": ("screen", 390), "tablet": ("screen", 760), "paper": ("print", A4_TEXT_PX)}


def written(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp() / "written"
    if not folder.exists():
        folder.mkdir()
        with chdir(folder):
            assert [main(command.split()) for command in COMMANDS] == [0] * len(COMMANDS)
    return folder


def cut_off(page):
    """By shape of page: the text that lies beyond its right edge, or beyond its own cell."""
    found = {}
    for name, (media, width) in SHAPES.items():
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        found[name] = page.locator("td, th, p, li, h1, h2, h3, dd, img").evaluate_all(
            """(nodes) => nodes.filter((node) => node.getBoundingClientRect().right > innerWidth
                || node.scrollWidth > node.clientWidth + 1).map((node) => node.textContent)"""
        )
    page.emulate_media(media="screen")
    return {name: texts for name, texts in found.items() if texts}
