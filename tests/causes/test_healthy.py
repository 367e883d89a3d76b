"""Programs with nothing wrong get no finding that calls itself a mistake, and their summary fits one screen."""

import collections
import copy
import gc
import io

import pytest
import torch
from reported import llama, mlp, nn, profiled, rows, sgd, tokens, train

from line_memprof.api.results import Profile
from line_memprof.reports import summary
from line_memprof.terminal import Terminal


def an_average_of_the_weights():
    model = mlp(8)
    optimizer, average = sgd(model), [one.detach().clone() for one in model.parameters()]
    for _ in range(6):
        train(model, optimizer, steps=1)
        for kept, one in zip(average, model.parameters(), strict=True):
            kept.lerp_(one.detach(), 0.1)


def a_target_network():
    model = mlp(8)
    optimizer, target = sgd(model), copy.deepcopy(model)
    for _ in range(6):
        with torch.no_grad():
            target(rows(4))
        train(model, optimizer, steps=1)
        target.load_state_dict(model.state_dict())


def a_data_set_that_is_loaded_onto_the_gpu():
    file, model = io.BytesIO(), mlp(2)
    torch.save(rows(64), file)
    gc.collect()  # torch 2.6 leaves what it saved on a cycle
    data = torch.load(io.BytesIO(file.getvalue()))
    for batch in data.split(2048):
        model(batch).mean().backward()


def a_copy_of_the_weights_at_the_end():
    model, final = mlp(20), {}
    train(model, sgd(model), steps=1)
    for name, weight in model.state_dict().items():
        final[name] = weight.clone()


def a_cast_of_each_weight():
    for weight in mlp(20).parameters():
        weight.data = weight.data.half()


def an_optimizer_by_hand():
    model, velocity = mlp(12), {}
    for _ in range(6):
        model(rows(4)).mean().backward()
        for weight in model.parameters():
            velocity[weight] = velocity.get(weight, 0) * 0.9 + weight.grad
            weight.data -= velocity[weight]
            weight.grad = None


def two_losses_from_one_graph():
    model = mlp(8)
    for _ in range(3):
        output = model(rows(16))
        output.mean().backward(retain_graph=True)
        output.square().mean().backward(retain_graph=True)
        del output


def two_views_and_one_loss():
    model = mlp(8)
    for _ in range(3):
        (model(rows(8)) * model(rows(8))).mean().backward()


def layers_that_are_called_one_by_one():
    layers = list(mlp(10))
    for _ in range(4):
        hidden = rows(8)
        for layer in layers:
            hidden = layer(hidden)
        hidden.mean().backward()


def a_recurrent_cell():
    cell, state = nn.GRUCell(1024, 1024, device="cuda"), None
    for _ in range(3):
        for _ in range(10):
            state = cell(rows(4), state)
        state.mean().backward()
        state = state.detach()


def a_gradient_penalty():
    model = mlp()
    for _ in range(6):
        point = rows(4).requires_grad_()
        (slope,) = torch.autograd.grad(model(point).sum(), point, create_graph=True)
        slope.square().mean().backward()


def batches_that_are_sorted_by_length():
    model = mlp(1)
    with torch.no_grad():
        for mib in range(1, 12):
            batch = rows(mib)
            batch = model(batch)


def a_cache_of_keys_by_hand():
    class Attention(nn.Module):
        past = None

        def forward(self, x):
            self.past = x if self.past is None else torch.cat([self.past, x])
            return self.past.mean(0)

    layer = Attention()
    with torch.no_grad():
        for _ in range(10):
            layer(rows(1))


def a_replay_buffer():
    model, buffer = mlp(1), collections.deque(maxlen=6)
    with torch.no_grad():
        for _ in range(30):
            buffer.append(model(rows(4)))
            model(buffer[0])


def an_optimizer_with_a_closure():
    model = mlp(2)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(8):
        optimizer.step(lambda: model(rows(4)).mean().backward())
        optimizer.zero_grad()


def training_with_accumulation_and_evaluation():
    model = llama()
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(8):
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens(4, 256), labels=tokens(4, 256)).loss
        loss.backward()
        if step % 2:
            optimizer.step()
            optimizer.zero_grad()
            with torch.no_grad():
                model(tokens(4, 256))


def generating():
    llama().generate(tokens(8, 512), min_new_tokens=16, max_new_tokens=16, pad_token_id=0)


JOBS = [one for one in list(globals().values()) if getattr(one, "__module__", None) == __name__]


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("explain", [False, True])
def test_a_healthy_job(job, explain):
    profile = profiled(job, explain=explain)
    assert [one["message"] for one in profile["findings"] if one["is_mistake"]] == []
    summary.write(Profile(profile | {"warnings": []}), Terminal(text := io.StringIO()))
    assert len(text.getvalue().splitlines()) <= (40 if explain else 23), text.getvalue()
