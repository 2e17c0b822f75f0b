"""`mts denoise`: find odd rows, and clean out the values that make them so."""

from argparse import ArgumentParser, Namespace

from mts_torch.cli.output import say
from mts_torch.cli.table_command import REPORT, RESULT, add_table_arguments, name_report, read_table, writing

FLAGS, SCORES = "flags.csv", "scores.csv"


def add_arguments(parser: ArgumentParser) -> None:
    add_table_arguments(parser, FLAGS, SCORES)
    parser.add_argument(
        "--action",
        choices=["blank", "replace", "drop", "keep"],
        default="blank",
        help="empty the flagged values (the default), replace them by the expected ones, drop their rows, or keep all",
    )
    parser.add_argument(
        "--clusters", type=int, metavar="N", help="the number of regimes; found from the data by default"
    )


def run(arguments: Namespace) -> None:
    from mts_torch.cleaning.denoiser import Denoiser
    from mts_torch.report.csv_file import write_csv
    from mts_torch.report.denoise_page import render
    from mts_torch.report.denoising import Denoising

    denoiser = Denoiser(arguments.clusters, recipe=arguments.recipe, seed=arguments.seed, device=arguments.device)
    with writing(arguments, FLAGS, SCORES) as drafts:
        result = Denoising.of(read_table(arguments, every_value=True), denoiser, arguments.action)
        write_csv(result.cleaned(), drafts[RESULT])
        write_csv(result.record(), drafts[FLAGS])
        write_csv(result.scores, drafts[SCORES])
        drafts[REPORT].write_text(render(result), encoding="utf-8")
    say(result.summary())
    say(f"{FLAGS} lists each flagged value and what was expected; {SCORES} has every row's score.")
    name_report(arguments)
