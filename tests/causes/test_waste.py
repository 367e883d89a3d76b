"""Blocks that nothing needs, and memory that is reserved and not used."""

import copy
import io

import pytest
import torch
from reported import MIB, cause, limit_to, llama, mlp, nn, profiled, rows, sgd, tokens, train


@cause("unused_graph", "no_grad", mib=8 * 16)
def test_validation_that_runs_out_of_memory(fixed):
    limit_to(330)
    model = mlp(8)
    train(model, sgd(model), mib=16)
    model.eval()
    with torch.set_grad_enabled(not fixed):
        for _ in range(3):
            scores = model(rows(16))  # culprit


@cause("unused_graph", "3 calls")
def test_one_line_that_both_trains_and_validates(fixed):
    model = mlp(8)
    for is_training in [True, False] * 3:
        with torch.set_grad_enabled(is_training or not fixed):
            loss = model(rows(16)).mean()  # culprit
        if is_training:
            loss.backward()
        del loss


@cause("unused_graph", "no_grad")
def test_a_teacher_beside_real_training(fixed):
    teacher, student = mlp(12), mlp(2)
    for _ in range(3):
        batch = rows(16)
        with torch.set_grad_enabled(not fixed):
            target = teacher(batch)  # culprit
        (student(batch) - target.detach()).square().mean().backward()
        del target


@cause("unused_graph", "no_grad")
def test_decoding_by_hand(fixed):
    model, text = llama(), tokens(4, 256)
    with torch.set_grad_enabled(not fixed):
        for _ in range(3):
            choice = model(text, use_cache=False).logits[:, -1:].argmax(-1)  # culprit
            text = torch.cat([text, choice], 1)


@cause("idle", 'map_location="cpu"', mib=32)
def test_a_checkpoint_that_stays(fixed):
    model, file = mlp(8), io.BytesIO()
    torch.save({"model": model.state_dict(), "epoch": 3}, file)
    file.seek(0)
    resumed = torch.load(file, map_location="cpu" if fixed else None)  # culprit
    model.load_state_dict(resumed["model"])
    train(model, sgd(model))


@cause("idle", "copy of the weights", mib=32, needs_explain=True)
def test_the_best_weights_so_far(fixed):
    model = mlp(8)
    best = {name: one.cpu() if fixed else one.clone() for name, one in model.state_dict().items()}  # culprit
    train(model, sgd(model), steps=5)


@cause("idle", "copy of the weights", mib=32)
def test_best_weights_that_are_restored_at_the_end(fixed):
    model = mlp(8)
    best = copy.deepcopy({name: one.cpu() if fixed else one for name, one in model.state_dict().items()})  # culprit
    train(model, sgd(model), steps=5)
    model.load_state_dict(best)


@cause("idle", "no operator reads it", mib=128, needs_explain=True)
def test_a_tensor_that_was_needed_once(fixed):
    raw = rows(128)  # culprit
    scale = raw.std()
    if fixed:
        del raw
    model = mlp(8)
    train(model, sgd(model), steps=2)


@pytest.mark.parametrize("is_used", [True, False])
def test_a_tensor_that_serves_only_as_an_index(is_used):
    def job():
        table, picks = torch.zeros(1, 8, dtype=torch.uint8, device="cuda"), rows(64).long().zero_()
        model = mlp(8)
        optimizer = sgd(model)
        for _ in range(4):
            if is_used:
                table[:, picks]
            train(model, optimizer, steps=1)

    kinds = [one["kind"] for one in profiled(job, explain=True)["findings"]]
    assert ("idle" in kinds) != is_used


@cause("idle", "zero_grad() right after", mib=64)
def test_the_last_steps_gradients(fixed):
    model = mlp(16)
    optimizer = sgd(model)
    for _ in range(3):
        loss = model(rows(8)).mean()
        optimizer.zero_grad()  # culprit
        loss.backward()
        optimizer.step()
        if fixed:
            optimizer.zero_grad()


@cause("idle", "last step's outputs", mib=128)
def test_the_last_steps_outputs(fixed):
    class TwoHeads(nn.Linear):
        def forward(self, x):
            return super().forward(x).mean(), x.repeat(32, 1)

    model = TwoHeads(1024, 1024, device="cuda")
    optimizer = sgd(model)
    for _ in range(3):
        outputs = model(rows(4))  # culprit
        outputs[0].backward()
        outputs[1].max()
        optimizer.step()
        if fixed:
            del outputs


@cause("upcast", "8 weights are recast", mib=32)
def test_weights_that_are_recast(fixed):
    model = nn.Sequential(*(nn.Linear(1024, 1024, False, "cuda", torch.bfloat16) for _ in range(8)))
    for weight in [] if fixed else model.parameters():
        weight.data = weight.data.float()  # culprit


@cause("reserve", "side stream", mib=256)
def test_set_up_on_a_side_stream(fixed):
    with torch.cuda.stream(torch.cuda.current_stream() if fixed else torch.cuda.Stream()):  # culprit
        rows(256).sum()
    model = mlp(8)
    train(model, sgd(model), mib=32)


@pytest.mark.skipif(torch.__version__ < "2.7", reason="its allocator's events do not name their pool")
@cause("reserve", "graph_pool_handle")
def test_a_pool_for_each_graph(fixed):
    pool, graphs = torch.cuda.graph_pool_handle() if fixed else None, []
    for _ in range(6):
        point, graph = rows(4), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool):  # culprit
            total = point.repeat(16, 1).sum()
        graphs.append((graph, point, total))


@cause("reserve", "expandable_segments", is_a_setting=True)
def test_batches_that_outgrow_their_segments(fixed):
    for mib in sorted(range(40, 200, 20), reverse=fixed):
        rows(mib).sum()


def test_a_near_miss_in_a_job_that_has_never_got_further_is_not_fragmentation():
    def job():
        limit_to(1010)
        weights = [torch.empty(MIB * size, dtype=torch.uint8, device="cuda") for size in (*[190] * 5, 2)]
        torch.empty(MIB * 50, dtype=torch.uint8, device="cuda")

    assert [finding["kind"] for finding in profiled(job)["findings"]] == ["largest_tensors"]


@cause("cublas_workspaces", "for each thread and stream")
def test_a_workspace_for_each_stream(fixed):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("workspaces are small on this card")
    point, stream = rows(4), torch.cuda.Stream()
    for _ in range(8):
        with torch.cuda.stream(stream if fixed else torch.cuda.Stream()):  # culprit
            point @ point


@cause("unused_graph", "never comes")
def test_layers_that_are_called_one_by_one(fixed):
    model = mlp(12)
    with torch.set_grad_enabled(not fixed):
        model.forward(rows(16)).mean().item()  # culprit


@cause("unused_graph", "never comes", needs_explain=True)
def test_a_model_of_plain_functions(fixed):
    weight, hidden = rows(4).requires_grad_(), rows(16)
    with torch.set_grad_enabled(not fixed):
        for _ in range(8):
            hidden = (hidden @ weight).tanh()  # culprit


@cause("idle", "loaded checkpoint", mib=32)
def test_a_checkpoint_that_is_copied_by_hand(fixed):
    model, file = mlp(8), io.BytesIO()
    torch.save(model.state_dict(), file)
    resumed = torch.load(io.BytesIO(file.getvalue()), map_location="cpu" if fixed else None)  # culprit
    for name, weight in model.state_dict().items():
        weight.copy_(resumed[name])
    train(model, sgd(model))
