"""Numbers as people read them."""

import pandas as pd


def rounded(value: float, digits: int = 3, sign: str = "") -> str:
    """To some significant digits, with thousands written out. A `sign` of "+" marks positive values too."""
    return f"{float(f'{value:.{digits}g}'):{sign}.9g}"


def status_shares(shares: pd.Series) -> str:
    """Such as "good 97% of the time, bad 3%". A share is never rounded to all or nothing."""
    shares, parts = shares[shares > 0], list[str]()
    for status, share in shares.items():
        amount = "under 1%" if share < 0.01 else "over 99%" if share > 0.99 and len(shares) > 1 else f"{share:.0%}"
        parts.append(f"{status} {amount}{'' if parts else ' of the time'}")
    return ", ".join(parts)
