# The selection and the AANN as they were published, on a simulated gas turbine.
model:
  class_path: mts_torch.validation.lightning_module.AANNTraining
  init_args:
    model:
      class_path: mts_torch.validation.aann.AANN
      init_args:
        sensors: 6
        bottleneck: 2
        recipe: paper
        seed: 0
data:
  class_path: mts_torch.runs.turbine.TurbineData
  init_args:
    share: 0.1
    recipe: paper
