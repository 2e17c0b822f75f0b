"""A soft sensor from format 3 to 4: its state is dealt out to the input pipeline, the lab store and the mixture.

Each table of names gives the key of format 4, then that of format 3 where it differs.
"""

from typing import Any

import torch

CONFIG = (
    "lab_tags zone lab_delay tag_delays:delays lab_interval:interval longest_lab_delay:horizon "
    "longest_lab_gap:patience restart_time:settling target_mean:mean target_std:std target_limits:limits candidates "
    "candidate_pool:pool gain_signs:signs"
)
STATISTICS = (
    "tags mean:centre std:scale low high zero_band:collapse rarely_zero shutdown_indicator:witness period "
    "stale_after:stale frozen_after:frozen running_condition:condition excluded_periods:excluded"
)
SCREEN = "last_reading:reading last_valid:held valid_at changed_at down_at"
IMPUTER = "mean precision lag_profiles:profiles variance_scale:stretch"
DETECTOR = (
    "averaging residual_map:sizing limits noise training_level:start level learnt_offset:learnt correction:offset "
    "correction_results:results drift log_odds:evidence"
)
RESULTS = (
    "sampled known reading standardised:value lag_features:windows dead_tags:dead expected outlier_variance:doubt "
    "missing_input_variance:blind shift_variance:shifted innovation:surprise member_errors:errors "
    "conformal_score:score interval_missed:missed"
)
WAITING = "sampled known value has_reported_time:reported replaces"
MIXTURE = (
    "relevant_tags:proven variance_contributions:effects results_since_tuning:since_tuning "
    "results_at_tuning:tuned_count results_at_selection:chosen_count"
)
MEMBER_ARGUMENTS = {"windows": "window_count", "radial": "nonlinear"}
ROLES = {"lab results alone": "lab", "sister unit": "sister", "sister unit, recentred": "recentred_sister"}
NEVER = -(2**61)


def deal_out(state: dict[str, Any], prefix: str) -> None:
    """Change the entries of a fitted sensor's state, whose keys start with `prefix`."""
    old = state[f"{prefix}_extra_state"]
    facts, memory = old["facts"], old["memory"]
    basis: dict[str, Any] = _renamed(memory["history"], "origin period lags") | {"dead_rows": {}}
    config = {"tag_statistics": _statistics(facts["habits"]), "lag_basis": basis, "leaks": [], "seed": 0}
    config["composite"] = 0
    # It has kept no spare tag, but one that it watches may still wake.
    config["offer"] = _renamed(facts, "tag_delays:delays gain_signs:signs candidates") | {
        "tag_statistics": _statistics(facts["habits"]),
        "reach": min(facts["horizon"], 10_000 * basis["period"]),
        "calculated": {"inputs": [], "parts": {}},
    }
    state[f"{prefix}_extra_state"] = {
        "config": _renamed(facts, CONFIG) | config | {"conventions": _conventions(facts)},
        "labs": _labs(memory),
        "last_issued": None,
        "last_look": None,
        "resumed": NEVER,
        "parked": [],
    }
    state[f"{prefix}inputs._extra_state"] = _inputs(memory, basis) | {"validator": old["validator"]}
    _move(state, f"{prefix}validator.", f"{prefix}inputs.validator.")
    members = {}
    for place, (kind, arguments) in enumerate(old["members"]):
        role = "modes" if "mode" in arguments["name"] else ROLES.get(arguments["name"], arguments["name"])
        members[role] = {"kind": kind, "config": {MEMBER_ARGUMENTS.get(k, k): v for k, v in arguments.items()}}
        _move(state, f"{prefix}lineup.{place}.", f"{prefix}mixture.members.{role}.")
    weighted = [role for role, mixed in zip(members, memory["mixed"], strict=True) if mixed]
    model = "auto" if "fuzzy" in members else "lssvm"
    state[f"{prefix}_extra_state"]["config"]["model"] = model if "lab" in weighted else weighted[0]
    state[f"{prefix}mixture._extra_state"] = _renamed(memory, MIXTURE) | {
        "weighted_roles": weighted,
        "members": members,
        "health": None,
        "narrowing_step": 0.01,
    }


def _statistics(habits: dict[str, Any]) -> dict[str, Any]:
    """An earlier sensor does not know how straight its tags run, and so takes no line for a drawn one."""
    lines = {"usual_line": torch.full_like(habits["stale"], -NEVER), "resolution": torch.zeros_like(habits["low"])}
    return _renamed(habits, STATISTICS) | lines


def _screen(guard: dict[str, Any]) -> dict[str, Any]:
    unknown, time = torch.full_like(guard["held"], torch.nan), guard["valid_at"].clamp_min(NEVER)
    lines = dict.fromkeys(("reading", "step", "corner"), unknown) | dict.fromkeys(("read_at", "bent_at"), time)
    return _renamed(guard, SCREEN) | {"lines": lines | {"gap": torch.ones_like(time)}}


def _inputs(memory: dict[str, Any], basis: dict[str, Any]) -> dict[str, Any]:
    imputer, detector = memory.get("stand_ins"), memory.get("watch")  # format 1 has neither
    return _renamed(memory, "now known_low:low known_high:high") | {
        "screen": _screen(memory["guard"]),
        "screened_rows": _renamed(memory["history"], "kept_time:keep times values dead phase") | {"lag_basis": basis},
        "raw_rows": {"stretches": []},
        "delayed_values": {tag: _renamed(own, "known:times values") for tag, own in memory["waiting_inputs"].items()},
        "checked": _renamed(memory, "low high") | {"faults": torch.zeros_like(memory["low"])},
        "offered_tags": None,
        "calculated_from": None,
        "imputer": imputer and _renamed(imputer, IMPUTER),
        "fault_detector": detector and _renamed(detector, DETECTOR),
    }


def _labs(memory: dict[str, Any]) -> dict[str, Any]:
    return {
        "results": _renamed(memory["labs"], RESULTS),
        "ledger": _renamed(memory["ledger"], "forgotten_before:start by_sample_time:entries"),
        "refused": memory["refused"],
        "waiting": [_renamed(result, WAITING) | {"period": None} for result in memory["waiting_labs"]],
        "filled_columns": {},
    }


def _conventions(facts: dict[str, Any]) -> dict[str, Any]:
    """Of how its training data was read, an earlier sensor knows the names, the units and a named zone."""
    target, zone = facts["lab_tags"][0], facts["zone"]
    units = dict(zip([target, *facts["habits"]["tags"]], [facts["unit"], *facts["units"]], strict=True))
    unknown: dict[str, Any] = {"origin": "", "table": "", "sentinels": [], "filling": None, "reported": True}
    tags = {
        name: {"unit": units.get(name, ""), "state_of": name.rpartition("=")[0], **unknown}
        for name in [*facts["channels"], *units]
    }
    listed = {"kind": "listed", "spacing": facts["interval"], "bridged": False, "step": 0.0, "by_row": False}
    tags[target] |= {"state_of": "", "filling": listed}
    options = {"timezone": zone} if zone and zone[0] not in "+-" and zone != "UTC" else {}
    return {"options": options, "decisions": [], "tags": tags, "knows_fillings": False}


def _renamed(old: dict[str, Any], names: str) -> dict[str, Any]:
    return {pair.partition(":")[0]: old[pair.rpartition(":")[2]] for pair in names.split()}


def _move(state: dict[str, Any], old: str, new: str) -> None:
    for key in [key for key in state if key.startswith(old)]:
        state[new + key.removeprefix(old)] = state.pop(key)
