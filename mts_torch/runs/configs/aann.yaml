# An autoassociative network, which reproduces each tag from all of them.
#   mts lightning fit --config aann --data.files sensors.csv --model.model.bottleneck 3
model:
  class_path: mts_torch.validation.lightning_module.AANNTraining
  init_args:
    model:
      class_path: mts_torch.validation.aann.AANN
      init_args:
        sensors: 64  # only a ceiling on the bottleneck: the data set the count
        bottleneck: 2
        recipe: default
        seed: 0
data:
  class_path: mts_torch.runs.plant.PlantData
  init_args:
    files: []  # none: a simulated gas turbine
    inputs: null
    until: 0.6  # a time, or a share of the rows; null trains on all
    test_from: null  # likewise; null is halfway through the rest
    reading: {}  # options of mts.read, such as timezone
