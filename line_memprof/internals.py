"""Every private part of torch and CPython that our Python code reads. Those that it replaces are in patches.py.

A release may move any of them. Then `get` gives None, the feature that needs it is lost, and profiles say so.
tests/test_internals.py fails for the part that moved. Those that native code uses are in csrc/probe, csrc/tracer and
csrc/dry_run/operators, where a move stops the compiler.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

_lost: dict[Loss, None] = {}


@dataclass(frozen=True)
class Loss:
    """Something that a release of Python or of a library may take from us."""

    package: str
    what: str
    consequence: str  # ends a sentence

    def note(self) -> None:
        _lost[self] = None

    @property
    def warning(self) -> str:
        maker = "Python" if self.package in sys.stdlib_module_names else self.package
        remedy = f"Upgrade line_memprof, or use an earlier {maker}."
        return f"This {maker} has changed {self.what}, so {self.consequence}. {remedy}"


@dataclass(frozen=True)
class Part:
    module: str
    attribute: str
    consequence: str  # of its loss

    def get(self) -> Any:
        """It never imports the module. If the program has not, that is no loss."""
        found: Any = sys.modules.get(self.module)
        if found is None:
            return None
        try:
            for name in self.attribute.split("."):
                found = getattr(found, name)
        except AttributeError:
            # A module that is still being imported may get the attribute later.
            if not getattr(getattr(sys.modules[self.module], "__spec__", None), "_initializing", False):
                self.lose()
            return None
        return found

    def require(self) -> Any:
        """For a caller that knows the module to be complete."""
        found = self.get()
        if found is None:
            self.lose()
        return found

    def lose(self) -> None:
        """For a part that is there, but is no longer what we took it for."""
        self.loss.note()

    @property
    def loss(self) -> Loss:
        return Loss(self.module.partition(".")[0], f"{self.module}.{self.attribute}", self.consequence)


def warnings() -> list[str]:
    return [loss.warning for loss in list(_lost)]


_NO_COMPILED = "memory in compiled code may be on its caller's line with no further warning"
_NO_LINES = "memory in compiled code may not be on its own lines"
_NO_PROFILER = "with explain, torch's own profiler may miss view operators"
_NO_START = "a process that used CUDA may be taken for one that did not"

# Measuring
LAZY_CALL = Part("torch", "cuda._lazy_call", "memory cannot be measured")
CUDA_IS_INITIALIZED = Part("torch", "cuda._initialized", _NO_START)
CUDA_IS_IN_BAD_FORK = Part("torch", "cuda._is_in_bad_fork", _NO_START)
RUN_BACKWARD = Part("torch", "_C._ImperativeEngine.run_backward", "a backward pass's memory is on no line")
MODULE_APPLY = Part("torch", "nn.Module._apply.__code__", "weights that are moved to the GPU may be of kind other")
HAS_PRIMARY_CONTEXT = Part("torch", "_C._cuda_hasPrimaryContext", "the memory outside the allocator is not known")
SET_EVAL_FRAME = Part("torch", "_C._dynamo.eval_frame.set_eval_frame", "torch.compile may trace the profiler's code")

# torch.compile. Its package is imported only by a program that compiles.
ORIGINAL_CODE = Part("torch._dynamo", "utils.orig_code_map.values", _NO_COMPILED)
RESUMED_CODE = Part("torch._dynamo", "resume_execution.ContinueExecutionCache.generated_code_metadata", _NO_COMPILED)
COMPILE = Part("torch._dynamo", "convert_frame._compile.__code__", _NO_LINES)
INDUCTOR_GRAPH = Part("torch._inductor.output_code", "CompiledFxGraph", _NO_LINES)
# If one of these moves, compiled memory stays on its function's first line, and the profile says so.
INDUCTOR_GRAPH_PARTS = ("source_code", "cache_linemap", "inductor_post_grad_graph_str")
INDUCTOR_GRAPHS_KEY = "cache_key"
GRAPHS_LINE_MAP = "_lineno_map"
OPTIMIZERS_FILE = "torch/optim/optimizer.py"
NODES_MODULES = "nn_module_stack"
NODES_VALUE = "example_value"
GRAPH_NAME_PREFIX = "__compiled_fn"
FX_FILE_PREFIX = "<eval_with_key>"

# Kinds, phases and explaining
MODULE_CALL = Part(
    "torch",
    "nn.Module._wrapped_call_impl.__code__",
    "phases and activations are not known, and modules have no figures",
)
OPTIMIZER_STEP = Part(
    "torch",
    "optim.Optimizer.profile_hook_step.__code__",
    "steps are not counted, and an optimizer's state may be of kind other",
)
PROFILER_START = Part("torch", "autograd.profiler._run_on_profiler_start.__code__", _NO_PROFILER)
PROFILER_IS_ENABLED = Part("torch", "autograd.profiler._is_profiler_enabled", "explain is slower")
DISABLE_TORCH_FUNCTION = Part("torch", "_C.DisableTorchFunction", "tensors' kinds and holders are not known")

# These two are in torch's C++, where csrc/probe looks for them.
PINNED_ALLOCATOR = Loss("torch", "its allocator of pinned memory", "pinned host memory is not measured")
WORKSPACE_MAKERS = Loss("torch", "how it makes cuBLAS's workspaces", "those count as their lines' own tensors")

# The dry run, and pytest
MEMORY_STATS = Part("torch", "_C._cuda_memoryStats", "a dry run warns of every convolution's workspace")
DEVICE_COUNT_BY_NVML = Part("torch", "cuda._device_count_nvml", "asking whether there is a GPU starts the driver")
_NO_PEERS = "--world-size is refused"
RENDEZVOUS_HANDLERS = Part("torch.distributed.rendezvous", "_rendezvous_handlers", _NO_PEERS)
NEW_GROUP = Part("torch.distributed.distributed_c10d", "_new_process_group_helper", _NO_PEERS)
PIPELINE_SHAPES = "_user_meta"
_UNSTEADY = "DDP's peak in a dry run may differ from run to run"
WAIT_FOR_COLLECTIVES = Part("torch.distributed", "ProcessGroup._wait_for_pending_works", _UNSTEADY)

# Running a program
RUN_MODULE_AS_MAIN = Part("runpy", "_run_module_as_main", "a module runs a little differently than under `python -m`")

# Attributes of instances. Without one, a tensor or module goes by a plainer name, or is not found as a holder.
MODULES_CHILDREN = "_modules"
MODULES_PARAMETERS = "_parameters"
MODULES_BUFFERS = "_buffers"
HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
COMPILED_MODULES_ORIGINAL = "_orig_mod"
TENSORS_VERSION = "_version"
VIEWS_BASE = "_base"
DTENSORS_SHARD = "_local_tensor"
SAVED_TENSOR_PREFIX = "_raw_saved_"
