"""Records a video of the episodes of an evaluation."""

import contextlib
import dataclasses
import functools
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from seed_rl_lite.envs.groups.group import EnvGroup
from seed_rl_lite.envs.source import EnvSource, no_env
from seed_rl_lite.errors import UserError, import_extra, require
from seed_rl_lite.evaluation.playing import Play, PlayConfig, Played
from seed_rl_lite.storage.files import replacing

_EVEN = "-pix_fmt yuv420p -vf pad=ceil(iw/2)*2:ceil(ih/2)*2"  # These codecs need an even width and height.
_FORMATS = {".mp4": f"-c:v libx264 {_EVEN}", ".webm": f"-c:v libvpx-vp9 {_EVEN}", ".gif": "-c:v gif -pix_fmt rgb8"}


def check_video(path: Path) -> None:
    """Raises a `UserError` if `path` cannot be a video file, or the `video` extra is not installed."""
    require(path.suffix.lower() in _FORMATS, f"--video must end in {', '.join(_FORMATS)}, not {path.name!r}")
    require(not path.is_dir(), f"--video must name a file, but {path} is a folder")
    import_extra("imageio_ffmpeg", "--video", "video")


def record(play: Play, source: EnvSource, config: PlayConfig, path: Path) -> Played:
    """Plays episodes with `play`, but one after another, and writes a video of them to `path`."""
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")  # Otherwise pygame prints errors if there is no audio device.
    source, fps, render = _camera(source)
    with replacing(path) as draft, contextlib.ExitStack() as stack:
        pipes, shapes = list[IO[bytes]](), set()

        def on_step(group: EnvGroup, _: np.ndarray) -> None:
            frame = _rgb(render(group), source.name)
            shapes.add(frame.shape)
            require(len(shapes) == 1, f"{source.name} rendered frames of the shapes {sorted(shapes)}: use one shape")
            if not pipes:
                pipes.append(stack.enter_context(_encoder(draft, path.suffix.lower(), frame.shape, fps)))
            pipes[0].write(frame.tobytes())

        return play(source, config, num_envs=1, on_step=on_step)


@contextlib.contextmanager
def _encoder(path: Path, kind: str, shape: tuple[int, ...], fps: float) -> Iterator[IO[bytes]]:
    """Yields a pipe for RGB frames. It raises `OSError` if ffmpeg fails, which imageio's writer does not notice."""
    import imageio_ffmpeg

    source = f"-v error -f rawvideo -pix_fmt rgb24 -s {shape[1]}x{shape[0]} -r {fps} -i -"
    command = [imageio_ffmpeg.get_ffmpeg_exe(), *source.split(), *_FORMATS[kind].split(), "-f", kind[1:], str(path)]
    ffmpeg = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True)
    try:
        with contextlib.suppress(BrokenPipeError):
            assert ffmpeg.stdin is not None
            yield ffmpeg.stdin
    finally:
        errors = ffmpeg.communicate()[1].decode(errors="replace").splitlines()
    if ffmpeg.returncode or errors:
        raise OSError(errors[0] if errors else f"ffmpeg ended with status {ffmpeg.returncode}")


def _rgb(rendered: Any, name: str) -> np.ndarray:
    """Converts a grey, RGB or RGBA frame to uint8 [H, W, 3]. Floats and booleans from 0 to 1 are scaled to 255."""
    frame = np.asarray(rendered)
    pixels = frame[..., None] if frame.ndim == 2 else frame
    fits = pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4) and pixels.size > 0 and pixels.dtype.kind in "biuf"
    require(
        fits and 0 <= pixels.min() <= pixels.max() <= 255,
        f"{name} rendered {frame.dtype} of shape {frame.shape}: --video needs [height, width, 3], from 0 to 255",
    )
    pixels = pixels * 255.0 if pixels.dtype.kind in "bf" and pixels.max() <= 1 else pixels
    return np.broadcast_to(pixels[..., :3].round(), (*pixels.shape[:2], 3)).astype(np.uint8)


def _camera(source: EnvSource) -> tuple[EnvSource, float, Any]:
    """Returns a version of `source` that can render, its frame rate, and a function that renders a group's frame."""
    is_vector = source.make is no_env
    make: Any = source.make_vector if is_vector else source.make
    one = {"num_envs": 1} if is_vector else {}

    def render(group: EnvGroup) -> Any:
        try:
            return group.envs[0].render()[0] if is_vector else group.envs[0].render()
        except Exception as error:
            raise UserError(
                f"rendering {source.name} failed ({' '.join(str(error).split())}); without a screen, MuJoCo "
                "needs MUJOCO_GL=egl or osmesa"
            ) from error

    with contextlib.closing(make(**one)) as env:
        metadata, renders_already = getattr(env, "metadata", {}), getattr(env, "render_mode", None) == "rgb_array"
    require(
        "rgb_array" in metadata.get("render_modes", ()),
        f"{source.name} cannot be rendered: --video needs it to offer the render mode rgb_array",
    )
    if not renders_already:
        make = functools.partial(make, render_mode="rgb_array")
        try:
            make(**one).close()
        except TypeError as error:
            raise UserError('--video needs the factory to make its environment with render_mode="rgb_array"') from error
    made = {"make_vector": make} if is_vector else {"make": make, "make_vector": None, "same_step": False}
    return dataclasses.replace(source, **made), (metadata.get("render_fps") or 30) / source.repeats, render
