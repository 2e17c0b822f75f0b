"""The configs that come with the package."""

import re
from pathlib import Path

from mts_torch.errors import InputError
from mts_torch.files import replacing

FOLDER = Path(__file__).with_name("configs")
FLAGS = ("--config", "-c")


def shipped() -> dict[str, Path]:
    """Each config's path, by name."""
    return {path.stem: path for path in sorted(FOLDER.glob("*.yaml"))}


def purpose(config: Path) -> str:
    """What its first line says that it trains."""
    return config.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def copy_configs(folder: Path) -> list[Path]:
    """Put a copy of each in the folder. A copy that has been edited is never written over."""
    copies = {folder / path.name: path.read_bytes() for path in shipped().values()}
    if edited := [path for path, text in copies.items() if path.is_file() and path.read_bytes() != text]:
        raise InputError(f"{edited[0]} differs from the shipped config, and would be lost. Name another folder.")
    with replacing(*copies) as drafts:
        for draft, text in zip(drafts, copies.values(), strict=True):
            draft.write_bytes(text)
    return list(copies)


def with_shipped_paths(words: list[str]) -> list[str]:
    """A command line in which NAME, NAME.yaml and configs/NAME.yaml lead to a shipped config, if to no other file."""
    words = [part for word in words for part in (word.split("=", 1) if word.startswith("--config=") else [word])]
    return [_found(word) if flag in FLAGS else word for flag, word in zip(["", *words], words, strict=False)]


def with_keys(message: str, keys: dict[str, str]) -> str:
    """The message, with a config's keys in place of the options of `mts fit` that it asks for."""
    message = message.replace("--until or --split", "--until")
    return re.sub(r"(?<= --)[a-z-]+", lambda option: keys.get(option[0].replace("-", "_"), option[0]), message)


def _found(word: str) -> str:
    path, configs = Path(word), shipped()
    if word.startswith("{") or (path.exists() and not path.is_dir()):  # a config may also be written in place
        return word
    if path.name.removesuffix(".yaml") in configs and path.parent in (Path(), Path("configs")):
        return str(configs[path.stem])
    raise InputError(f"There is no config {word}. Check the path, or name one of {', '.join(configs)}.")
