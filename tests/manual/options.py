from argparse import ArgumentParser
from importlib import import_module


def options(command):
    """The options of an `mts` command, each with its choices, if it has any."""
    parser = ArgumentParser(add_help=False)
    import_module(f"mts_torch.cli.{command}").add_arguments(parser)
    return {flag: list(action.choices or ()) for action in parser._actions for flag in action.option_strings}
