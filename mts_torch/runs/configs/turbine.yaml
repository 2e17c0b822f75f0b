# Rows selected from a simulated gas turbine, and an AANN trained on them.
model:
  class_path: mts_torch.validation.lightning_module.AANNTraining
  init_args:
    model:
      class_path: mts_torch.validation.aann.AANN
      init_args:
        sensors: 6
        bottleneck: 2
        recipe: default
        seed: 0
data:
  class_path: mts_torch.runs.turbine.TurbineData
  init_args:
    share: 0.1
    recipe: default
