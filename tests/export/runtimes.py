"""Exports run as their users would run them, with nothing from mts_torch."""

import json
import math
import re

import numpy as np
import onnx
import onnxruntime
import pandas as pd


def session(model):
    """For a path, or a model's bytes."""
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def metadata(runner):
    return {key: json.loads(text) for key, text in runner.get_modelmeta().custom_metadata_map.items()}


def estimates(runner, readings, times, bias=0.0):
    """A sensor's outputs at some times, from a table of readings by the time when they were known."""
    facts = metadata(runner)
    ago = pd.to_timedelta(np.arange(1 - facts["rows"], 1) * facts["period_s"], "s")
    every = pd.DatetimeIndex(np.add.outer(times.to_numpy(), ago.to_numpy()).ravel())
    history = readings[facts["tags"]].reindex(every).to_numpy().reshape(len(times), len(ago), len(facts["tags"]))
    elapsed = (times - pd.Timestamp(facts["start"])).total_seconds().to_numpy()
    outputs = runner.run(None, {"history": history, "elapsed": elapsed, "bias": np.full(len(times), bias)})
    return pd.DataFrame({own.name: values for own, values in zip(runner.get_outputs(), outputs, strict=True)}, times)


class FunctionBlock:
    """A little of Structured Text: declarations, assignments and IF. A name that is not declared is an error."""

    def __init__(self, text):
        self.tags = {name: eval(tag) for name, tag in re.findall(r"(\w+) : LREAL; +\(\* ('.*?')[ ,]", text)}
        code = re.sub(r"\(\*.*?\*\)", "", text, flags=re.DOTALL)
        head, body = re.fullmatch(
            r"\s*FUNCTION_BLOCK \w+(.*END_VAR)(.*)END_FUNCTION_BLOCK\s*", code, re.DOTALL
        ).groups()
        self.values = {}
        for names, kind, first in re.findall(r"([\w, ]+) : (.+?)(?: := (.+))?;", head):
            for name in names.replace(",", " ").split():
                size = re.fullmatch(r"ARRAY\[0\.\.(\d+)\] OF LREAL", kind)
                self.values[name] = [0.0] * (int(size[1]) + 1) if size else float(first) if first else 0
        lines, depth = [], 0
        for part in re.findall(r"IF .*? THEN|ELSE|\S.*?;", " ".join(body.split())):
            depth -= part in ("ELSE", "END_IF;")
            words = re.sub(r"\b(IF|AND|ELSE)\b", lambda word: word[0].lower(), part).replace(" THEN", ":")
            lines.append(" " * depth + {"else": "else:", "END_IF;": ""}.get(words, words))
            depth += part.endswith(("THEN", "ELSE"))
        self.program = compile("\n".join(lines).replace(":=", "=").replace(" MOD ", " % "), "formula", "exec")
        self.known = {"TRUE": True, "FALSE": False, "ABS": abs, "EXP": math.exp, "MIN": min, "MAX": max}
        self.known |= {"SQRT": math.sqrt, "LN": math.log, "LOG": math.log10, "EXPT": math.pow}
        self.known |= {"LIMIT": lambda low, value, high: float(np.clip(value, low, high)), "__builtins__": {}}
        assert set(self.program.co_names) <= {*self.values, *self.known}

    def __call__(self, readings, **lab):
        self.values |= {name: readings[tag] for name, tag in self.tags.items()} | {"lab_new": bool(lab)} | lab
        exec(self.program, self.known, self.values)
        return {name: self.values[name] for name in ("estimate", "unbiased", "inputs_ok")}

    def run(self, readings, lab=None, delay=None):
        """The outputs on every row, with each of the lab results given `delay` after its sample."""
        rows, due = {}, {} if lab is None else {time + delay: (time, value) for time, value in lab.items()}
        for time, row in readings.to_dict("index").items():
            sampled, value = due.get(time, (None, None))
            given = {"lab": value, "unbiased_at_sample": rows[sampled]["unbiased"]} if sampled else {}
            rows[time] = self(row, **given)
        return pd.DataFrame.from_dict(rows, "index")
