"""The nine workflows of StreamWise, and the GPUs and profiles that they run on."""

import math
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Literal, TypeAlias

from rackgym.sim.io.inputs import read_toml
from rackgym.sim.provision.workflow import Catalog, Gpu, Part, Profile, Stage, Start, Workflow

WorkflowName: TypeAlias = Literal[
    "podcast",
    "podcast_fused",
    "podcast_split",
    "podcast_native",
    "movie",
    "lecture",
    "chat",
    "editing",
    "shorts",
]
Pricing: TypeAlias = Literal["spot", "reserved"]

_RESERVED_PRICES = {"A100": 3.40, "H100": 5.39, "H200": 5.64, "GB200": 14.42}
_PRIORITIES = ("gemma", "flux", "others", "hf", "hf_vae", "ft", "ft_vae", "upscaler")
_ON_FIRST_TYPE = ("gemma", "flux", "others")
_HF_FPS, _FT_FPS = 30, 23
_HF_PROFILED_FRAMES, _FT_PROFILED_FRAMES = 324, 77
_HF_FIRST_FRAMES, _CHUNK_FRAMES, _CHUNKS_PER_SCENE = 36, 81, 4
_IMAGE_STEPS, _VIDEO_STEPS = 25, 10


@cache
def embedded_catalog(pricing: Pricing = "spot") -> Catalog:
    """Four GPU types, cheapest first, and eight models."""
    content = read_toml(Path(__file__).with_name("catalog.toml"))
    gpus = {name: Gpu.parse(values) for name, values in content["gpus"].items()}
    if pricing == "reserved":
        gpus = {name: gpus[name].replace(price_per_hour=p) for name, p in _RESERVED_PRICES.items()}
    profiles = {
        name: {gpu: Profile.parse(values) for gpu, values in entries.items()}
        for name, entries in content["profiles"].items()
    }
    return Catalog(gpus, profiles)


@cache
def embedded_workflows() -> dict[str, Workflow]:
    """Every `WorkflowName`'s workflow."""
    summaries = Part(profile="gemma", units=720, scale=3_600_000 / 20_480)
    shorts = [_stage(summaries), _stage(Part(profile="others", units=720), single=True)]
    return {
        "podcast": video(600),
        "podcast_fused": video(600, fused=("hf", "ft")),
        "podcast_split": video(600, fused=()),
        "podcast_native": video(600, pixel_factor=4, without=("upscaler",)),
        "movie": video(7200, image_per_scene=True),
        "lecture": video(300, image_per_scene=True),
        "chat": video(5),
        "editing": video(600, without=_ON_FIRST_TYPE),
        "shorts": Workflow(stages=shorts, playback_s=7200, frames_after_first=165_519),
    }


def video(
    length_s: int,
    *,
    fused: Collection[str] = ("ft",),
    image_per_scene: bool = False,
    pixel_factor: float = 1,
    without: Collection[str] = (),
) -> Workflow:
    """Script, image, video, lip sync and upscaling. `fused` models keep their decoder with them."""
    hf_frames, ft_frames = _HF_FPS * length_s, _FT_FPS * length_s
    chunks = math.ceil(ft_frames / _CHUNK_FRAMES)
    scenes = math.ceil(chunks / _CHUNKS_PER_SCENE)
    hf_chunk, ft_chunk = math.ceil(hf_frames / chunks), math.ceil(ft_frames / chunks)
    hf, hf_vae = _diffusion("hf", hf_frames, chunks, pixel_factor / _HF_PROFILED_FRAMES)
    ft, ft_vae = _diffusion("ft", ft_frames, chunks, pixel_factor / _FT_PROFILED_FRAMES)
    images = Part(profile="flux", units=scenes if image_per_scene else 1, scale=_IMAGE_STEPS)

    stages = [_stage(Part(profile="gemma", units=scenes), single=True), _stage(images)]
    if "hf" in fused:
        stages += [_stage(hf, hf_vae.replace(fixed_devices=1), replicas=2)]
    else:  # A decoder of its own can begin before the first chunk is whole.
        early = hf.replace(first_units=min(_HF_FIRST_FRAMES, hf_chunk) / hf_chunk)
        stages += [_stage(early), _stage(hf_vae)]
    if "ft" in fused:
        stages += [_stage(ft, ft_vae.replace(fixed_devices=1), devices=2, replicas=2)]
    else:
        stages += [_stage(ft, devices=2), _stage(ft_vae)]
    stages += [
        _stage(Part(profile="upscaler", units=ft_frames, first_units=ft_chunk)),
        _stage(Part(profile="others", units=scenes), single=True),
    ]
    return Workflow(
        stages=[stage for stage in stages if stage.name not in without],
        playback_s=length_s,
        frames_after_first=max(ft_frames - ft_chunk, 1),
    )


def _diffusion(model: str, frames: int, chunks: int, frame_scale: float) -> tuple[Part, Part]:
    """A video model, which works in chunks, and its decoder, which works in frames."""
    chunk = math.ceil(frames / chunks)
    return (
        Part(profile=model, units=chunks, scale=_VIDEO_STEPS * chunk * frame_scale),
        Part(profile=f"{model}_vae", units=frames, scale=frame_scale, first_units=chunk),
    )


def _stage(*parts: Part, single: bool = False, devices: int = 1, replicas: int = 1) -> Stage:
    name = parts[0].profile
    return Stage(
        name=name,
        parts=list(parts),
        max_replicas=1 if single else parts[0].units,
        priority=_PRIORITIES.index(name),
        start=Start(
            pool="first" if name in _ON_FIRST_TYPE else "last", devices=devices, replicas=replicas
        ),
    )
