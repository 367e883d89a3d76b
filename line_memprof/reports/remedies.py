"""Each remedy in words, with the option names of the framework that it is for."""

from __future__ import annotations

from line_memprof.data.findings import Remedy

_EXPAND = "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
_COSTS = "for about a third more compute."

REMEDIES = {
    Remedy.KEEP_LESS: "Keep numbers or CPU copies instead (.item(), .detach().cpu()), or drop what earlier passes "
    "made.",
    Remedy.KEEP_COPIES: "Keep .item() or .detach().cpu() copies there instead, or empty it.",
    Remedy.JOIN_ON_HOST: "Collect .detach().cpu() copies in a list, and join them once at the end.",
    Remedy.CLONE_VIEW: "A view keeps its whole storage: .clone() the part that you keep.",
    Remedy.DETACH: "Use .detach() or .item() there.",
    Remedy.KEEP_MESSAGE: "Keep str(error) instead: an exception keeps every variable of the frames that it left.",
    Remedy.BREAK_CYCLE: "Break the cycle (a stored bound method, closure or exception is the usual one), or use a "
    "weakref.",
    Remedy.REMOVE_HOOK: "Keep the handle that registering the hook gives, and call handle.remove() when you are done.",
    Remedy.BOUND_CACHE: "lru_cache keeps each call's arguments and result: remove it, give it a small maxsize, or "
    "call cache_clear().",
    Remedy.CLEAR_GRAD: "Use torch.autograd.grad instead of backward(create_graph=True), or set each .grad to None "
    "afterwards.",
    Remedy.NO_GRAD: "Run it under torch.no_grad() or torch.inference_mode().",
    Remedy.LOAD_ON_HOST: 'Load it with map_location="cpu" (device="cpu" for safetensors), and del it once it is used.',
    Remedy.KEEP_ON_HOST: "Keep it on the host with .cpu() until it is needed, or del it.",
    Remedy.DELETE: "del it as soon as you have used it.",
    Remedy.ZERO_GRAD_EARLIER: "Call zero_grad() right after step(), before the forward pass.",
    Remedy.ZERO_GRAD_LIGHTNING: "Unless you accumulate them, call self.zero_grad() in on_train_batch_end.",
    Remedy.SET_DEVICE: "Call torch.cuda.set_device(local_rank) before this line, or name the rank's own device here.",
    Remedy.CAST_DOWN: "Cast the float32 operand down instead, or slice or chunk the tensor before it is upcast.",
    Remedy.KEEP_NARROW: "Leave this call out, or recast only the weights that you train. "
    "peft's prepare_model_for_kbit_training is meant for quantised models.",
    Remedy.CHECKPOINT: "Call each block through torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False), "
    f"{_COSTS}",
    Remedy.CHECKPOINT_TRANSFORMERS: f"Call model.gradient_checkpointing_enable() and model.train() first, {_COSTS}",
    Remedy.CHECKPOINT_DIFFUSERS: f"Call model.enable_gradient_checkpointing() first, {_COSTS}",
    Remedy.CHECKPOINT_TRAINER: f"Set gradient_checkpointing=True, {_COSTS}",
    Remedy.SDPA: "Use F.scaled_dot_product_attention (SDPA), with inputs that its fused kernels accept.",
    Remedy.SDPA_TRANSFORMERS: 'Load the model with attn_implementation="sdpa".',
    Remedy.CHUNK_LOSS: "Compute the head and the loss in chunks of tokens, each under checkpoint(), or use a fused "
    "linear cross-entropy.",
    Remedy.CHUNK_LOSS_TRAINER: "Set use_liger_kernel=True for a chunked loss, or lower the batch size per device.",
    Remedy.FUSE_OPTIMIZER: "Pass fused=True, or foreach=False to an optimizer that has no fused form.",
    Remedy.FUSE_OPTIMIZER_TRAINER: 'Set optim="adamw_torch_fused".',
    Remedy.BUCKET_VIEWS: "Give DistributedDataParallel gradient_as_bucket_view=True, so that .grad shares them.",
    Remedy.EVALUATE_ON_HOST: "Set eval_accumulation_steps=1, or give Trainer a preprocess_logits_for_metrics that "
    "shrinks them.",
    Remedy.REUSE_STREAMS: "Reuse a few streams and threads, or set CUBLAS_WORKSPACE_CONFIG=:4096:2 to make each "
    "smaller.",
    Remedy.LIMIT_CUDNN: "Set CUDNN_CONV_WSCAP_DBG to a limit in MiB, or torch.backends.cudnn.benchmark = False.",
    Remedy.SHRINK_CACHE: 'Generate for fewer or shorter sequences at once, or pass cache_implementation="offloaded" '
    'or "quantized".',
    Remedy.NO_CACHE: "Pass use_cache=False while training.",
    Remedy.NARROW_WEIGHTS: "Store the weights that you do not train in autocast's dtype, so that they need no copy.",
    Remedy.WRAP_LAYERS: "Shard each layer by itself (fully_shard on each, or an auto_wrap_policy), with "
    "reshard_after_forward=True.",
    Remedy.SYNC_GRADIENTS: "Shard each layer by itself, and do not accumulate under no_sync() or "
    "set_requires_gradient_sync(False).",
    Remedy.TUNE_AHEAD: "Keep TORCHINDUCTOR_CACHE_DIR between runs, so that tuning is done once, or compile in a mode "
    "that tunes less.",
    Remedy.ALLOCATE_EARLIER: f"Allocate long-lived tensors before large temporary ones, or {_EXPAND}",
    Remedy.EXPAND_SEGMENTS: f"To let the allocator reuse it, {_EXPAND}",
    Remedy.SHARE_POOL: "Give every capture the same pool=torch.cuda.graph_pool_handle(), if the graphs never replay "
    "at the same time.",
    Remedy.SAME_STREAM: "Run this on the current stream, or call torch.cuda.empty_cache() once the side stream is "
    "done.",
    Remedy.SET_DEVICE_FIRST: "Hide the other cards with CUDA_VISIBLE_DEVICES, or keep this line to the process's own, "
    "with torch.cuda.set_device before it.",
    Remedy.PIN_WHOLE_POWERS: "Pin pieces whose sizes are powers of two, or cut several tensors from one such buffer.",
    Remedy.LIMIT_ROUNDING: "Set PYTORCH_CUDA_ALLOC_CONF=pinned_max_round_threshold_mb:1, or pin pieces whose sizes "
    "are powers of two.",
}
