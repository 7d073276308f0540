"""The YAML presets that ship with the package."""

from pathlib import Path

from evorl_ext.config import yaml_text

_PACKAGE = Path(__file__).resolve().parents[1]


def preset_files() -> dict[str, Path]:
    # A wheel has them inside the package; a checkout has them beside it.
    folder = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def preset_descriptions() -> dict[str, str]:
    return {name: yaml_text.parse(path.read_bytes(), name)["description"] for name, path in preset_files().items()}
