# A soft sensor from a small GRU alone, as from mts fit --model gru.
#   mts lightning fit --config gru --data.files '[sensors.csv, lab.csv]' --data.target NAME --data.lab_delay 2h
model:
  class_path: mts_torch.sensor.lightning_module.SensorTraining
  init_args:
    model:
      class_path: mts_torch.sensor.soft_sensor.SoftSensor
      init_args:
        target: ""  # data.target takes its place
        model: gru
        seed: 0
        networks: null  # your own, such as {mine: my_file.MyNetwork}, with model: mine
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
trainer:
  precision: 32-true  # bf16-mixed or 16-mixed trains the network in mixed precision
