"""The autoassociative network, and the checking of tags against each other.

`aann` is the network, with `layers`, `objective`, `stages` and two Lightning modules to train it.
`validator` judges single rows, and `audit` lists a record's lasting faults; `grouped_audit` does so for wide tables.

    nonlinear_residual, regions, limits   the model of healthy rows, and its alarm limits
    isolation, blame                      the odds of a fault on each tag, and which tags to blame
    faults, baseline, levels              from flagged rows to faults, and the reasons to doubt one
"""
