"""Minari's images, which it may store flattened or as JPEG."""

import io
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from evorl_ext.errors import InputError
from evorl_ext.spaces import Part


class _Images:
    """An array of images, which are decoded when it is read."""

    def __init__(self, stored: Any, shape: tuple[int, ...], dtype: str) -> None:
        self._stored, self.shape, self.dtype = stored, (*stored.shape[:1], *shape), np.dtype(dtype)

    def __getitem__(self, _: tuple[()]) -> np.ndarray:
        rows = self._stored[()]
        if rows.dtype.kind != "O" and rows.size == math.prod(self.shape):
            return rows.reshape(self.shape)
        images = np.empty(self.shape, self.dtype)
        for i, row in enumerate(rows):
            try:
                with Image.open(io.BytesIO(bytes(row)), formats=["JPEG"]) as image:
                    if image.size[::-1] != self.shape[1:3]:
                        raise ValueError(f"its size is {image.size[::-1]}")
                    images[i] = np.asarray(image).reshape(self.shape[1:])
            except (OSError, ValueError, TypeError, Image.DecompressionBombError) as error:
                raise InputError(f"image {i} is not a JPEG of shape {self.shape[1:]}: {error}") from None
        return images


def restored(node: Any, space: Mapping[str, Any]) -> Any:
    """Stored observations, with each image in the shape that its `space` declares."""
    if isinstance(node, Mapping):
        own = space.get("subspaces") or {}
        own = own if isinstance(own, Mapping) else {f"{s}{i}": o for i, o in enumerate(own) for s in ("", "_index_")}
        return {name: restored(node[name], own.get(name, {})) for name in node}
    part = Part.of("", space.get("shape", ()), space.get("dtype"))
    return _Images(node, part.shape, part.dtype) if part.is_image else node
