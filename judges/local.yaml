# Two small hub models, and ratings fitted to the answers in calibration/.
kind: local
weights: local.json
