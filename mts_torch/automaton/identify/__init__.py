"""From an unlabelled record to modes. Each search takes `LaggedRows`, and gives `Segments`, `ModeModels` and `Guards`.

Start at `structure`, which chooses among the first three:

    dynamics   runs lags, em, mode_count, relabelling, output_error and candidates
    clock      runs find_switches, then merging, curves and alignment
    levels     splits the rows at density_minima; the soft sensor uses it too
    paper      the published recipe
"""
