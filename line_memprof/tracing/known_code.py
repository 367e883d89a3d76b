"""The library functions that we know by their identity, and what a call of each says about memory."""

from __future__ import annotations

import functools
import inspect
from types import CodeType, ModuleType
from typing import Any

from line_memprof import internals
from line_memprof.data.blocks import Origin
from line_memprof.import_hook import when_imported
from line_memprof.tracing._tracer import Role, assign_role
from line_memprof.tracing.code_objects import nested_code

_FSDP = "torch.distributed.fsdp"
_LIGHTNING = ("lightning.pytorch", "pytorch_lightning")

# A module, a function in it, and the origin of the blocks that the function makes. Releases move these. A missing
# one gets a warning in the profile, and tests/test_internals.py fails for it.
SCOPES = (
    ("torch", "load", Origin.LOADED),
    ("torch", "Tensor.__deepcopy__", Origin.DEEP_COPY),
    ("torch", "nn.Parameter.__deepcopy__", Origin.DEEP_COPY),
    ("torch", "nn.functional.cross_entropy", Origin.LOSS),
    ("torch", "nn.parallel.DistributedDataParallel._ddp_init_helper", Origin.BUCKETS),
    ("torch", "nn.parallel.DistributedDataParallel._pre_forward", Origin.BUCKETS),
    ("torch", "nn.parallel.DistributedDataParallel.__init__", Origin.MAKES_DDP),
    ("torch", "nn.parallel.distributed._to_kwargs", Origin.INPUTS),
    ("torch", "optim.Optimizer.__init__", Origin.MAKES_OPTIMIZER),
    ("torch", "nn.Module.register_forward_hook", Origin.ADDS_HOOK),
    ("torch", "nn.Module.register_forward_pre_hook", Origin.ADDS_HOOK),
    ("torch", "nn.Module.register_full_backward_hook", Origin.ADDS_HOOK),
    ("torch", "Tensor.register_hook", Origin.ADDS_HOOK),
    ("torch", "cuda.set_stream", Origin.SETS_STREAM),
    ("torch", "cuda.CUDAGraph.capture_begin", Origin.CAPTURES_GRAPH),
    ("torch", "cuda.CUDAGraph.replay", Origin.HIDES_READS),
    ("torch.utils.checkpoint", "checkpoint", Origin.CHECKPOINTS),
    ("torch._dynamo.convert_frame", "_compile", Origin.COMPILER),
    ("torch._inductor.compile_fx", "compile_fx_inner", Origin.COMPILER),  # a backward graph's is at its first use
    ("torch._inductor.select_algorithm", "AlgorithmSelectorCache.__call__", Origin.AUTOTUNING),
    ("torch._inductor.select_algorithm", "AlgorithmSelectorCache.lookup", Origin.AUTOTUNING),
    *(("torch._inductor.fx_passes.pad_mm", f"should_pad_{op}", Origin.AUTOTUNING) for op in ("mm", "bmm", "addmm")),
    ("torch._inductor.runtime.triton_heuristics", "CachingAutotuner.bench", Origin.AUTOTUNING),
    ("triton.runtime.autotuner", "Autotuner._bench", Origin.AUTOTUNING),
    (f"{_FSDP}._flat_param", "FlatParamHandle.init_flat_param_attributes", Origin.GATHERED),
    (f"{_FSDP}._flat_param", "FlatParamHandle.pre_unshard", Origin.GATHERED),
    (f"{_FSDP}._flat_param", "FlatParamHandle.unshard", Origin.GATHERED),
    (f"{_FSDP}._runtime_utils", "_post_backward_hook", Origin.REDUCING),
    (f"{_FSDP}._fully_shard._fsdp_param_group", "FSDPParamGroup.unshard", Origin.GATHERED),
    (f"{_FSDP}._fully_shard._fsdp_param_group", "FSDPParamGroup.wait_for_unshard", Origin.GATHERED),
    (f"{_FSDP}._fully_shard._fsdp_param_group", "FSDPParamGroup.post_backward", Origin.REDUCING),
    (f"{_FSDP}._fully_shard._fsdp_param_group", "FSDPParamGroup.__init__", Origin.MAKES_FSDP),
    (f"{_FSDP}._flat_param", "FlatParamHandle.__init__", Origin.MAKES_FSDP),
    ("safetensors.torch", "load_file", Origin.LOADED),
    ("transformers.cache_utils", "Cache.update", Origin.KEY_VALUE_CACHE),
    ("transformers.cache_utils", "Cache.early_initialization", Origin.KEY_VALUE_CACHE),
    ("vllm.v1.worker.gpu_model_runner", "GPUModelRunner._allocate_kv_cache_tensors", Origin.ENGINE_CACHE),
    ("vllm.v1.worker.gpu.attn_utils", "init_kv_cache", Origin.ENGINE_CACHE),
    ("vllm.v1.worker.gpu_worker", "Worker.load_model", Origin.ENGINE_WEIGHTS),
    ("transformers.loss.loss_utils", "ForCausalLMLoss", Origin.LOSS),
    ("transformers.trainer_pt_utils", "nested_concat", Origin.EVALUATION_OUTPUTS),
    ("transformers.training_args", "TrainingArguments.__post_init__", Origin.MAKES_TRAINER),
    ("triton.runtime.jit", "JITFunction.run", Origin.HIDES_READS),
)

# The same for functions that are given tensors: a method of the labeller is shown that argument.
ARGUMENTS = (
    ("torch", "nn.Parameter.__new__", "saw_parameter", "data"),
    ("torch", "nn.Module.register_buffer", "saw_buffer", "tensor"),
    ("torch", "nn.Module.load_state_dict", "saw_checkpoint", "state_dict"),
    ("torch", "nn.functional.multi_head_attention_forward", "call_log.saw_attention", "need_weights"),
    ("torch._dynamo.output_graph", "OutputGraph.call_user_compiler", "saw_trace", "self"),
    (f"{_FSDP}._runtime_utils", "_reduce_grad", "saw_flat_gradient", "handle"),
)

# And for those whose variables are shown as they return.
RESULTS = (("torch._inductor.compile_fx", "_compile_fx_inner", "saw_inductors_graph", "gm", "compiled_graph"),)

# A module, a function in it, and the name under which its calls are recorded: see sources/live/calls.py.
CALLS = (
    ("torch", "load", "torch_load"),
    ("torch", "compile", "compile"),
    ("torch", "Tensor.backward", "backward"),
    ("torch", "optim.Optimizer.__init__", "optimizer"),
    ("torch", "optim.Optimizer.zero_grad", "zero_grad"),
    ("torch", "nn.Module.zero_grad", "zero_grad"),
    ("torch", "nn.Module.load_state_dict", "load_state_dict"),
    ("torch", "nn.parallel.DistributedDataParallel.__init__", "ddp"),
    ("torch", "utils.data.DataLoader.__init__", "loader"),
    ("torch", "backends.ContextProp.__set__", "backend_flag"),
    ("safetensors.torch", "load_file", "safetensors_load"),
    ("transformers.training_args", "TrainingArguments.__post_init__", "training_arguments"),
    ("transformers.trainer", "Trainer.__init__", "trainer"),
    ("transformers.tokenization_utils_base", "PreTrainedTokenizerBase.__call__", "tokenizing"),
    ("trl.trainer.model_config", "ModelConfig.__post_init__", "trl_model"),
    ("llamafactory.hparams.model_args", "ModelArguments.__post_init__", "llama_factory_model"),
    ("llamafactory.hparams.data_args", "DataArguments.__post_init__", "llama_factory_data"),
    ("accelerate.accelerator", "Accelerator.__init__", "accelerator"),
    ("accelerate.accelerator", "Accelerator._do_sync", "accumulation"),  # `accumulate` is a generator
    ("diffusers.pipelines.pipeline_utils", "DiffusionPipeline.to", "pipeline_move"),
    ("vllm.engine.arg_utils", "EngineArgs.create_engine_config", "serving_engine"),
    ("peft.utils.other", "prepare_model_for_kbit_training", "prepare_for_kbit_training"),
    *((package, "Trainer.__init__", "lightning_trainer") for package in _LIGHTNING),
    *((package, "LightningModule.__init__", "lightning_module") for package in _LIGHTNING),
)

# Older releases that we support lack these, and have no need of them.
_ONLY_IN_NEWER_RELEASES = {"Cache.early_initialization"}


def code_in(module: ModuleType, path: str) -> CodeType | None:
    found: Any = module
    for name in path.split("."):
        found = getattr(found, name, None)
    return getattr(inspect.unwrap(found), "__code__", None)


def _assign(code: CodeType | None, role: Role, detail: object = None) -> None:
    if code is not None:
        assign_role(code, role, detail)


def _assign_known(role: Role, path: str, detail: list[Any], module: ModuleType) -> None:
    code = code_in(module, path)
    if code is None or not set(detail[1:]) <= {*code.co_varnames, *code.co_cellvars}:
        if path not in _ONLY_IN_NEWER_RELEASES:
            internals.Part(module.__name__, path, "some blocks, findings or remedies may be missing or unnamed").lose()
    elif role is Role.OPENS_SCOPE:
        assign_role(code, role, int(detail[0]))
    else:
        assign_role(code, role, ("call_log.saw_call", *detail) if role is Role.NOTES_CALL else tuple(detail))


def assign_roles(torch: ModuleType) -> None:
    _assign(torch.cuda.caching_allocator_enable.__code__, Role.SWITCHES_CACHING)
    _assign(internals.MODULE_CALL.require(), Role.CALLS_MODULE)
    _assign(code_in(torch, "autograd.backward"), Role.RUNS_BACKWARD)
    if hooks := internals.OPTIMIZER_STEP.require():
        step = next((code for code, _ in nested_code(hooks, "") if "args" in code.co_varnames), None)
        _assign(step, Role.STEPS_OPTIMIZER) if step else internals.OPTIMIZER_STEP.lose()
    _assign(internals.MODULE_APPLY.require(), Role.LEAVES_TENSORS, ("saw_moved_module", "self"))
    _assign(code_in(torch, "nn.Module.__init__"), Role.NOTES_CALL, ("passes.saw_module_made", "model"))
    tables: dict[Role, tuple[tuple[Any, ...], ...]] = {
        Role.OPENS_SCOPE: SCOPES,
        Role.TAKES_TENSORS: ARGUMENTS,
        Role.LEAVES_TENSORS: RESULTS,
        Role.NOTES_CALL: CALLS,
    }
    for role, table in tables.items():
        for module, path, *detail in table:
            assign = functools.partial(_assign_known, role, path, detail)
            assign(torch) if module == "torch" else when_imported(module, assign)


def assign_roles_for_explaining(torch: ModuleType) -> None:
    _assign(internals.PROFILER_START.require(), Role.OBSERVES_OPERATORS)
    _assign(torch.profiler.ExecutionTraceObserver.start.__code__, Role.OBSERVES_OPERATORS)
