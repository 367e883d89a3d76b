defaults:
  - model: big
  - _self_
data:
  batch_size: 32768   # rows
amp: false
optimizer:
  _target_: torch.optim.AdamW
  lr: 0.001
