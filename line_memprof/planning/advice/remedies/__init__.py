"""One module for each remedy. Each has a `propose` that takes Evidence."""

from line_memprof.planning.advice.remedies import (
    autocast,
    bucket_views,
    checkpointing,
    delete,
    eight_bit,
    evaluation,
    expandable_segments,
    fused_optimizer,
    map_location,
    no_grad,
    sdpa,
    smaller_batch,
    zero_grad,
)

ALL = (
    *(no_grad, map_location, delete, zero_grad, fused_optimizer, bucket_views, sdpa, expandable_segments),
    *(evaluation, checkpointing, smaller_batch, autocast, eight_bit),
)
