# A soft sensor for each of a site's targets, dealt out to the ranks.
#   mts lightning fit --config site --data.files '[sensors.csv, lab.csv]' --model.targets '[purity, viscosity]' \
#       --model.options.lab_delay 2h --trainer.devices 2 --out models
model:
  class_path: mts_torch.runs.site.SiteTraining
  init_args:
    options: {}  # of SoftSensor, for every target, such as {lab_delay: 2h, running: feed > 50}
    targets: null  # a list, or each with options of its own:
    # targets:
    #   purity: {lab_delay: 2h, spec: [99.5, null]}
    #   viscosity: {lab_delay: 6h, inputs: [TI*, feed_flow]}
    #   colour:
    seed: 0
data:
  class_path: mts_torch.runs.site.SiteData
  init_args:
    files: []  # none: a simulated site with three targets
    until: null  # trains on all; with a time, or a share of each target's results, the rest is a test
    reading: {}  # options of mts.read, such as timezone
