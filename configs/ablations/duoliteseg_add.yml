# The second sensor is added with no gate.
_base_: ../quick/rgb_thermal.yml

model:
  gated: false
