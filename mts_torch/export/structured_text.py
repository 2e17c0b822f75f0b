"""A formula as a function block in IEC 61131-3 Structured Text."""

from collections.abc import Iterator

from mts_torch.export.bias import NO_VALUE, composite_usage
from mts_torch.export.calculated import Statements
from mts_torch.export.formula import Formula, Rules, Term
from mts_torch.export.terms import Filter
from mts_torch.records.clock import describe_duration
from mts_torch.sensor.config import FittedConfig

ROUNDED_ROWS = 100  # from here on, a duration in words may not tell one row from the next
USAGE = """\
Estimates {target}. Call it once every {period} with the latest readings.
{inputs}
Log `unbiased`. When a lab result arrives, give it for one call, with `lab_new` and the `unbiased` of its sample time.\
{composite}
The recommended bias gain is {gain:g}. Keep `bias` over a restart. The estimate means nothing while the unit is down."""
SETTLING = " It starts as if each had long been at its mean, and has settled after {}."
NO_INPUTS = "No tag adds enough for a term, so it only filters the lab results."


def write(formula: Formula, config: FittedConfig, period: int, note: str) -> str:
    """The text, with its usage and the note at its head. Users' names appear only inside comments."""
    filters, rules = formula.filters, range(len(formula.rules.centres) if formula.rules else 0)
    read = [config.tags[column] for column in formula.inputs]
    measured = {tag: f"u{number}" for number, tag in enumerate(config.calculations.measured(read), 1)}
    calculated = Statements(config, read, measured, _number, _comment)
    tags = {column: calculated.variables[config.tags[column]] for column in formula.inputs}
    names = {own: f"f{number}" for number, own in enumerate(filters, 1)}
    slots = 1 + max((own.dead for own in filters), default=0)
    delayed = sorted({own.column for own in filters if own.dead})
    working = [*(f"{tag}_now" for tag in tags.values()), *names.values(), *(f"r{rule + 1}" for rule in rules)]
    gain, limit, start = map(_number, formula.update)
    blocks = {
        "VAR_INPUT": [
            *(f"{name} : LREAL;  {_comment(_tag(config, tag))}" for tag, name in measured.items()),
            "lab_new : BOOL;",
            "lab, unbiased_at_sample : LREAL;",
        ],
        "VAR_OUTPUT": ["estimate, unbiased : LREAL;", "inputs_ok : BOOL;  (* FALSE while a reading is refused *)"],
        "VAR RETAIN": [f"bias : LREAL := {start};"],
        "VAR": [
            *([f"{', '.join([*working, *(['distance', 'total'] if rules else [])])} : LREAL;"] if working else []),
            *(f"{tags[column]}_past : ARRAY[0..{slots - 1}] OF LREAL;" for column in delayed),
            *(["slot : DINT;"] if delayed else []),
            *([f"{', '.join(calculated.numbers)} : LREAL;"] if calculated.numbers else []),
            *([f"{', '.join(calculated.flags)} : BOOL;"] if calculated.flags else []),
        ],
    }
    lines = ["(*", *map(_plain, [*usage(formula, config, period).splitlines(), note]), "*)"]
    lines.append("FUNCTION_BLOCK SoftSensor")
    for title, declarations in blocks.items():
        lines += [title, *(f"    {line}" for line in declarations), "END_VAR"] if declarations else []
    lines += calculated.lines
    lines += ["", "(* Refuse bad readings, bound the others, and take away the mean. *)", "inputs_ok := TRUE;"]
    for column, ((least, most), failed_below, (low, high), centre) in formula.inputs.items():
        tag = tags[column]
        alive = f" AND ABS({tag}) > {_number(failed_below)}" if failed_below >= 0 else ""
        alive += f" AND {tag}_ok" if f"{tag}_ok" in calculated.flags else ""
        lines += [
            f"IF {tag} > {_number(least)} AND {tag} < {_number(most)}{alive} THEN",
            f"    {tag}_now := LIMIT({_number(low)}, {tag}, {_number(high)}) {_signed(-centre)};",
            "ELSE inputs_ok := FALSE; END_IF;",
        ]
    lines += ["", "(* Dead times and first-order filters. *)"]
    lines += [f"slot := (slot + 1) MOD {slots};"] if delayed else []
    lines += [f"{tags[column]}_past[slot] := {tags[column]}_now;" for column in delayed]
    for own, name in names.items():
        tag = tags[own.column]
        source = f"{tag}_past[(slot + {slots - own.dead}) MOD {slots}]" if own.dead else f"{tag}_now"
        value = f"{name} + {_number(own.step)} * ({source} - {name})" if own.lag else source
        lines.append(f"{name} := {value};  {_comment(_dynamics(own, config, period))}")
    lines += _rules(formula.rules, names) if formula.rules else []
    lines += ["", f"unbiased := {_number(formula.constant)}", *(f"    {_term(term, names)}" for term in formula.terms)]
    lines[-1] += ";"
    estimate = "unbiased + bias"
    for function, bound in zip(("MAX", "MIN"), config.limits, strict=True):
        estimate = estimate if bound is None else f"{function}({estimate}, {_number(bound)})"
    lines += [
        f"IF lab_new AND ABS(lab - unbiased_at_sample) < {_number(NO_VALUE)} THEN  (* not NaN or infinite *)",
        f"    bias := bias + {gain} * LIMIT(-{limit}, lab - unbiased_at_sample - bias, {limit});",
        "END_IF;",
        f"estimate := {estimate};",
        "END_FUNCTION_BLOCK",
    ]
    return "\n".join(lines) + "\n"


def usage(formula: Formula, config: FittedConfig, period: int) -> str:
    settling = max((own.dead + 5 * own.lag for own in formula.filters), default=0) * period
    tags = ", ".join(map(repr, config.calculations.measured(config.tags[column] for column in formula.inputs)))
    start = SETTLING.format(describe_duration(settling)) if settling else ""
    return USAGE.format(
        target=repr(config.target) + (f" in {config.unit!r}" if config.unit else ""),
        period=f"{period / 1e9:.9g} s",
        inputs=f"It reads {tags}.{start}" if tags else NO_INPUTS,
        gain=formula.update.gain,
        composite=composite_usage(config.composite),
    )


def _rules(rules: Rules, names: dict[Filter, str]) -> Iterator[str]:
    """Distances are taken from the least of them, or far from every rule all strengths would be zero."""
    own = [f"r{number}" for number in range(1, len(rules.centres) + 1)]
    yield "\n(* Each rule's squared distance, and from those its share. *)"
    for rule, centres, widths in zip(own, rules.centres, rules.widths, strict=True):
        yield f"{rule} := 0.0;"
        for f, centre, width in zip(rules.filters, centres, widths, strict=True):
            distance = f"distance := ({names[f]} {_signed(-centre)}) / {_number(width)};"
            yield f"{distance}  {rule} := {rule} + distance * distance;"  # EXPT of a negative base may be undefined
    yield f"total := MIN({', '.join(own)});"
    yield from (f"{rule} := EXP(0.5 * (total - {rule}));" for rule in own)
    yield f"total := {' + '.join(own)};"
    yield from (f"{rule} := {rule} / total;" for rule in own)


def _term(term: Term, names: dict[Filter, str]) -> str:
    rule = [] if term.rule is None else [f"r{term.rule + 1}"]
    return " * ".join([_signed(term.gain), *rule, *([names[term.filter]] if term.filter else [])])


def _tag(config: FittedConfig, tag: str) -> str:
    unit, delay = config.conventions.tags[tag].unit, config.offer.measured[tag]
    late = f", known {describe_duration(delay)} after sampling" if delay > 1 else ""
    return repr(tag) + (f" in {unit!r}" if unit else "") + late


def _dynamics(own: Filter, config: FittedConfig, period: int) -> str:
    times = {"dead time": own.dead, "time constant": own.lag}
    exact = {name: f" ({rows} periods)" if rows >= ROUNDED_ROWS else "" for name, rows in times.items()}
    given = (f", {name} {describe_duration(rows * period)}{exact[name]}" for name, rows in times.items() if rows)
    return repr(config.tags[own.column]) + "".join(given)


def _number(value: float) -> str:
    """The shortest digits that read back as the same number. The standard wants a point even before an exponent."""
    digits, _, exponent = repr(float(value) + 0.0).partition("e")
    return (digits if "." in digits else f"{digits}.0") + (f"E{exponent}" if exponent else "")


def _signed(value: float) -> str:
    return f"{'-' if value < 0 else '+'} {_number(abs(value))}"


def _comment(text: str) -> str:
    return f"(* {_plain(text)} *)"


def _plain(text: str) -> str:
    """Text that neither ends its comment nor opens another."""
    return text.replace("*)", "* )").replace("(*", "( *")
