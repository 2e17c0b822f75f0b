# LSSVM on the rows as they are, with no dynamics or drift.
#   mts lightning fit --config kernel_table --data.files '[sensors.csv, lab.csv]' --data.target NAME --data.lab_delay 2h
model:
  class_path: mts_torch.kernel.lightning_module.KernelTraining
  init_args:
    model:
      class_path: mts_torch.kernel.lssvm.LSSVM
      init_args:
        recipe: default
        seed: 0
data:
  class_path: mts_torch.runs.plant.PlantData
  init_args:
    files: []  # none: a simulated reactor
    target: null
    lab_delay: null  # needed unless the results have reported times
    inputs: null
    until: 0.6  # a time, or a share of the lab results; null trains on all
    test_from: null  # likewise; null is halfway through the rest
    reading: {}  # options of mts.read, such as timezone
