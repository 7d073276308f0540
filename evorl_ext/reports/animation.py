"""Draws an episode as a GIF."""

import io
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_WIDTH, _HEIGHT, _CAPTION = 480, 320, 44
_FINER = 2  # drawn larger and shrunk, for smooth edges
_MOST_FRAMES, _MILLISECONDS = 300, 40
_FAR = 3.0  # a body that travels this many times its own size is followed
_COLORS, _FAINT = ("#0072b2", "#d55e00", "#009e73", "#cc79a7"), "#d0d7de"


class Moment(NamedTuple):
    rods: np.ndarray | None  # as in `envs.sketch`
    obs: np.ndarray
    action: np.ndarray
    reward: float


Painter = Callable[[ImageDraw.ImageDraw, int], None]


def gif(moments: Sequence[Moment], title: str) -> bytes:
    """An environment with no sketch shows its observations and actions as curves."""
    paint = _curves(moments) if moments[0].rods is None or not moments[0].rods.size else _rods(moments)
    totals, font, frames = np.cumsum([m.reward for m in moments]), ImageFont.load_default(14 * _FINER), []
    last = len(moments) - 1
    for step in [*range(0, last, math.ceil(len(moments) / _MOST_FRAMES)), last]:
        image = Image.new("RGB", (_WIDTH * _FINER, (_HEIGHT + _CAPTION) * _FINER), "white")
        pen = ImageDraw.Draw(image)
        paint(pen, step)
        action = " ".join(f"{v:+.2f}" if v.dtype.kind == "f" else str(v) for v in np.ravel(moments[step].action)[:6])
        caption = f"{title}\nstep {step + 1}   return {totals[step]:.1f}   action {action}"
        pen.rectangle((0, _HEIGHT * _FINER, *image.size), "#f6f8fa")
        pen.text((8 * _FINER, (_HEIGHT + 4) * _FINER), caption, "#1f2328", font)
        frames.append(image.reduce(_FINER).quantize(32, Image.Quantize.FASTOCTREE))
    content = io.BytesIO()
    frames[0].save(content, "GIF", save_all=True, append_images=frames[1:], duration=_MILLISECONDS, loop=0)
    return content.getvalue()


def _rods(moments: Sequence[Moment]) -> Painter:
    rods = np.nan_to_num(np.array([moment.rods for moment in moments]), posinf=0, neginf=0)
    ends, radii = rods[..., :6].reshape(len(rods), -1, 2, 3), rods[..., 6]
    spread = np.ptp(ends, axis=(0, 1, 2))
    from_above = spread[2] < 0.1 * spread[1]
    ends = ends[..., [0, 1 if from_above else 2]]
    centres = ends[..., 0].mean(axis=(1, 2))
    follows = np.ptp(centres) > _FAR * np.ptp(ends, axis=(1, 2)).max()
    shift = centres if follows else np.zeros_like(centres)
    ends = ends - np.stack([shift, 0 * shift], axis=-1)[:, None, None]
    low, high = ends.min(axis=(0, 1, 2)) - radii.max(), ends.max(axis=(0, 1, 2)) + radii.max()
    size = np.array([_WIDTH, _HEIGHT]) * _FINER
    scale = 0.85 * (size / np.maximum(high - low, 1e-6)).min()

    def pixel(point: np.ndarray) -> tuple[float, float]:
        x, y = size / 2 + (point - (low + high) / 2) * scale * (1, -1)
        return x, y

    def paint(pen: ImageDraw.ImageDraw, step: int) -> None:
        if follows:  # a post each metre shows the speed
            for post in range(-50, 50):
                x = pixel(np.array([post - shift[step] % 1, 0]))[0]
                pen.line((x, 0, x, size[1]), _FAINT, _FINER)
            floor = pixel(np.zeros(2))[1]
            pen.line((0, floor, size[0], floor), _FAINT if from_above else "#57606a", _FINER)
        for index, (rod, radius) in enumerate(zip(ends[step], radii[step] * scale, strict=True)):
            color = _COLORS[index % len(_COLORS)] if radius > 3 * _FINER else "#57606a"
            pen.line([pixel(end) for end in rod], color, max(round(2 * radius), 1))
            for end in rod:
                pen.circle(pixel(end), radius, color)

    return paint


def _curves(moments: Sequence[Moment]) -> Painter:
    values = np.nan_to_num(np.array([[*np.ravel(m.obs)[:8], *np.ravel(m.action)[:4]] for m in moments], float))
    observed = min(moments[0].obs.size, 8)
    unit = (values - values.min(axis=0)) / np.maximum(np.ptp(values, axis=0), 1e-9)
    lane, font = _HEIGHT * _FINER / values.shape[1], ImageFont.load_default(11 * _FINER)
    x = np.linspace(60, _WIDTH - 10, len(values)) * _FINER

    def paint(pen: ImageDraw.ImageDraw, step: int) -> None:
        for i, column in enumerate(unit.T):
            points = np.column_stack([x, lane * (i + 0.9 - 0.8 * column)])
            color, name = (_COLORS[0], f"obs {i}") if i < observed else (_COLORS[1], f"action {i - observed}")
            pen.line(points.ravel().tolist(), _FAINT, _FINER)
            pen.line(points[: step + 1].ravel().tolist(), color, 2 * _FINER)
            pen.text((6 * _FINER, lane * (i + 0.5)), name, color, font, anchor="lm")

    return paint
