"""Users' workflow files and profile folders."""

import gzip

import pytest

from rackgym.sim.core.errors import UserError
from rackgym.sim.provision.embedded import embedded_catalog
from rackgym.sim.provision.readers import ProfileFolder
from tests.provision.rig import ENV, begun
from tests.support import played, shared_file

TOY = """
playback_s = 30
[gpus.T4]
price_per_hour = 0.36
idle_w = 10
server_size = 4
[profiles.asr.T4]
devices = [2, 4]
latency_s = [6, 4]
power_w = [100, 180]
[[stages]]
name = "listen"
parts = [{ profile = "asr", units = 12 }]
"""
SECOND_STAGE = '[[stages]]\nname = "again"\nparts = [{ profile = "asr", units = 1 }]\n'
H100_ENTRY = "[profiles.asr.h100]\ndevices = [2]\nlatency_s = [1]\npower_w = [500]\n"
LATENCY = "world_size,avg_steps_time\n1,0.5\n2,0.3\n"
POWER = "world_size,power_watts\n1,200\n2,390\n"


@pytest.fixture
def workflow(tmp_path):
    def write(text):
        (tmp_path / "toy.toml").write_text(text)
        return tmp_path / "toy.toml"

    return write


def folder_with(tmp_path, latency=LATENCY, power=POWER):
    (tmp_path / "latency_flux_mapping_a100.csv").write_text(latency, newline="")
    if power:
        (tmp_path / "power_flux_mapping_a100.csv").write_text(power)
    return tmp_path


def test_own_workflow_by_hand(workflow):
    """Three replicas of 2 GPUs take 4 units of 6 s each, on two servers of 4."""
    figures = played(ENV, "marginal", workflow=workflow(TOY), budget="T4=7", objective="time")
    expected = {"time_s": 24, "ttff_s": 6, "cost_usd": 8 * 0.36 * 24 / 3600, "energy_j": 7200}
    assert {name: figures.measure(0)[name] for name in expected} == pytest.approx(expected)


def test_drawn_budgets_use_the_types_that_have_profiles(workflow):
    assert begun(workflow=workflow(TOY + H100_ENTRY)).workload.gpus == ["H100", "T4"]


def test_a_file_may_change_only_a_price(workflow):
    path = workflow('base = "podcast"\n[gpus.a100]\nprice_per_hour = 2.14\n')
    task = begun(workflow=path, budget="A100=16")
    assert task.measure(0)["cost_usd"] == pytest.approx(2 * 54.164543)
    assert len(begun(workflow=path).workload.gpus) == 4


@pytest.mark.parametrize(
    ("text", "budget", "message"),
    [
        (TOY, "T4=1", "too small for toy; the minimum is 2 GPUs"),
        (TOY + SECOND_STAGE + H100_ENTRY, "T4=3,H100=1", "the minimum is T4=4 or H100=4"),
        (TOY, "H100=8", "profile 'asr' has no entry for H100"),
        (TOY + "[gpus.H100]\nidle_w = 70", "", "profile 'asr' has no entry for H100"),
        (TOY.replace("asr.T4", "asr.T5"), "", "toy.toml: unknown GPU type 'T5'"),
        (TOY.replace('"asr"', '"tts"'), "", "unknown profile 'tts'"),
        (TOY.replace("[6, 4]", "[6]"), "", "asr.T4: latency_s has 1 entries, but devices has 2"),
        (TOY.replace("[6, 4]", "[6, 0]"), "", "asr.T4.latency_s.1"),
        (TOY.replace("[2, 4]", "[4, 2]"), "", "devices must ascend"),
        (TOY.replace("idle_w = 10", ""), "", "gpus.T4: idle_w"),
        (TOY.replace("12 }", "12, fixed_devices = 1 }"), "", "no entry for 1 T4, only for 2, 4"),
        (TOY + "start = { devices = 3 }", "", "no entry for 3 T4"),
        (TOY + SECOND_STAGE * 2, "", "two stages are named 'again'"),
        (TOY.replace("playback_s", "playback"), "", "did you mean 'playback_s'"),
        (TOY.replace("units", "untis"), "", "stages.0.parts.0.untis=12"),
        ("format_version = 2" + TOY, "", "format_version"),
        ("", "", "stages"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_mistakes_in_a_workflow_are_named(workflow, text, budget, message):
    with pytest.raises(UserError, match=message):
        begun(workflow=workflow(text), budget=budget)


def test_published_folder_gives_the_embedded_profiles():
    catalog = embedded_catalog()
    profiles = ProfileFolder(shared_file("provision", "data"), catalog).profiles
    for name, entries in catalog.profiles.items():
        for gpu, expected in entries.items():
            for column, values in expected.model_dump(exclude_none=True).items():
                assert getattr(profiles[name][gpu], column) == pytest.approx(values, rel=1e-9)


@pytest.mark.parametrize(
    "latency",
    [
        LATENCY,
        "\ufeffMy runs\r\n\r\nWorld Size;AVG steps time;note\r\n2;0,3;\r\n# remark\r\n1;0,5;x",
        LATENCY.replace(",", "\t"),
    ],
)
def test_a_folder_replaces_its_profiles(tmp_path, latency):
    task = begun(workflow="podcast", budget="A100=16", profiles=folder_with(tmp_path, latency))
    assert task.view(0).widths["flux"] == {"A100": (1, 2)}
    assert task.measure(0)["time_s"] == pytest.approx(11389.740261 + 25 * (0.5 - 0.39))


def test_packed_table(tmp_path):
    (folder_with(tmp_path, power="") / "Power_flux_A100.CSV.gz").write_bytes(
        gzip.compress(POWER.encode())
    )
    assert ProfileFolder(tmp_path, embedded_catalog()).profiles["flux"]["A100"].power_w == [
        200,
        390,
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"power": ""}, "'flux' has no power on A100: .* lacks power_flux_a100.csv"),
        ({"power": POWER.replace("2,390", "")}, "a100.csv has no row for 2 GPUs"),
        ({"power": POWER.replace("390", "1.390")}, "line 3: power_watts '1.390' is below the idle"),
        ({"power": POWER.replace("390", "0.39")}, "line 3: power_watts '0.39' is far below"),
        ({"latency": LATENCY + "2,0.4"}, "line 4: world_size '2' is there twice"),
        ({"latency": LATENCY + "4,"}, "line 4: avg_steps_time '' is no number"),
        ({"latency": "world_size,speed\n1,2"}, "no column avg_steps_time"),
        ({"power": POWER.replace("watts", "wats")}, "'power_wats'; did you mean 'power_watts'"),
        ({"latency": LATENCY.replace("world", "wrold")}, "line 1: unknown column 'wrold_size'"),
        ({"latency": "tp,avg_step_time,time\n1,1,25"}, "did you mean 'avg_steps_time'"),
        ({"latency": "tp,time,frist_scene_time\n1,1,2"}, "did you mean 'first_scene_time'"),
        ({"latency": "tp,time,vae_tmie\n1,1,2"}, "did you mean 'vae_time'"),
    ],
)
def test_mistakes_in_a_folder_are_named(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        ProfileFolder(folder_with(tmp_path, **files), embedded_catalog())


def test_a_decoders_power_needs_its_latency(tmp_path):
    (folder_with(tmp_path) / "power_flux_vae_a100.csv").write_text(POWER)
    with pytest.raises(UserError, match="no column vae_time"):
        ProfileFolder(tmp_path, embedded_catalog())


def test_what_a_folder_leaves_unused_is_described(tmp_path):
    folder_with(tmp_path, "tp,avg_steps_time,time,host\n1,0.5,12,a\n")
    (tmp_path / "latancy_hf_a100.csv").write_text(LATENCY)
    (tmp_path / "latency_others_a100.csv").write_text(LATENCY)
    (tmp_path / "latency_fulx_a100.csv").write_text(LATENCY)
    (tmp_path / "power_fulx_a100.csv").write_text(POWER)
    lines = begun(workflow="podcast", budget="A100=16", profiles=tmp_path).workload.describe()
    assert [line.removeprefix(f"{tmp_path.name}: ") for line in lines[2:]] == [
        "no use is made of 1 table (latancy_hf_a100.csv).",
        "no use is made of 2 columns (time, host).",
        "there is no latency for 1 power row (flux on 2 A100).",
        "idle power is assumed for 1 profile (others on A100).",
        "no stage runs 1 profile (fulx).",
    ]


def test_a_profile_that_no_stage_runs_is_described(workflow):
    path = workflow('base = "podcast"\n' + H100_ENTRY)
    assert "toy.toml: no stage runs 1 profile (asr)." in begun(workflow=path).workload.describe()
