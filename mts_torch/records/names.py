"""Names of tags and columns: their spellings, the units in them, and wildcards."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

_UNIT_FORMS = (
    r".*[%‰°$€£¥].* [\wμ.·^\s]{1,8}(/[\wμ.·^\s]{1,7}){1,2} deg.?[cfk]? [cfk] [mk]?bar.?[ag]? [hkm]?pa[ag]? psi[agd]?"
    r" atm (mm|in).?(hg|h2o|wc) pp[mb][vw]? [km]?[wva]h? hz rpm [cmkμ]?m[23]? [mkμ]?g t m?l s min h ph ntu cp cst gpm"
    r" bpd m?m?scf[dhm] [kt]p[hd] lbs? ft brix pct percent [-1]"
)
_UNIT = re.compile("|".join(_UNIT_FORMS.split()))


def fold(text: str) -> str:
    """Text without differences of letter case, character width and spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """A column's name as bare letters and digits."""
    return re.sub(r"[\W_]+", "", fold(name))


def named(pattern: re.Pattern[str], name: str) -> bool:
    return pattern.fullmatch(key(name)) is not None


def bare_name(name: str) -> str:
    """A name without its letter case, spaces, underscores and unit."""
    return fold(split_unit(name)[0]).replace(" ", "").replace("_", "")


def as_unit(text: str) -> str | None:
    """The unit that `text` spells, without its brackets."""
    bare = text.strip("[]() ")
    return bare if _UNIT.fullmatch(fold(bare)) and not re.search(r"\d{3}", bare.replace("100", "")) else None


def split_unit(name: str) -> tuple[str, str]:
    """A name such as "feed [kg/h]" as ("feed", "kg/h"). "CO(GT)" has no unit."""
    match = re.fullmatch(r"(.+?)\s*(\[[^\[\]]+\]|\([^()]+\))", name)
    unit = match and as_unit(match[2])
    return (match[1], unit) if match and unit else (name, "")


def with_unit(name: str, unit: str) -> str:
    """The name with its unit in brackets, unless it has none or says it already."""
    said = re.search(rf"(?<![^\W\d_]){re.escape(unit)}(?![^\W\d_])", name)  # the "m" of "Estimate" is no metre
    return f"{name} ({unit})" if unit and not said else name


def is_pattern(name: str) -> bool:
    """Only `*` and `?` are special, since tags hold brackets and dots."""
    return "*" in name or "?" in name


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The names that fit, whatever their letter case. One that equals the pattern is the only match."""
    names = list(names)
    if pattern in names:
        return [pattern]
    # An atomic group takes each part at its first place, so that many stars cannot make the search explode.
    first, *later = (".".join(map(re.escape, part.split("?"))) for part in fold(pattern).split("*"))
    expression = first + "".join(f"(?>.*?{part})" for part in later[:-1]) + "".join(f".*{part}" for part in later[-1:])
    exact = [name for name in names if fold(name) == fold(pattern)]
    return exact or [name for name in names if re.fullmatch(expression, fold(name))]
