# The fuzzy transfer on the paper's Mackey-Glass experiment.
model:
  class_path: mts_torch.fuzzy.lightning_module.FuzzyTraining
  init_args:
    model:
      class_path: mts_torch.fuzzy.multirate.MultiRateFuzzy
      init_args:
        rules: 20
        seed: 0
data:
  class_path: mts_torch.runs.mackey_glass.MackeyGlassData
  init_args:
    ratio: 2
