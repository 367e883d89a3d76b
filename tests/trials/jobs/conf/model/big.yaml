# the large one
depth: 12
recompute: false
