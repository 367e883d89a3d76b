"""Leaks, whatever their names and wherever they are in the run. Each job's variables are gone by its end."""

import collections
import concurrent.futures
import functools

import torch
from reported import LEAKED, cause, limit_to, mlp, nn, rows, sgd, train


@cause("growth", "held by `store.items`", mib=160)
def test_a_list_in_a_helper(fixed):
    class Store:
        def __init__(self):
            self.items = []

        def take(self, value):
            self.items.append(value.sum().item() if fixed else value)  # culprit

    class Unrelated:
        def take(self):
            self.items = 1

    model, store = mlp(1), Store()
    with torch.no_grad():
        for _ in range(20):
            store.take(model(rows(8)))
            Unrelated().take()


@cause("growth", "held by `state`", mib=80)
def test_a_function_and_a_table_with_innocent_names(fixed):
    def generate(model, state):
        for step in range(20):
            exp_avg = model(rows(4))
            state[0 if fixed else step] = exp_avg  # culprit

    with torch.no_grad():
        generate(mlp(1), {})


@cause("growth", "held by `log['outputs']`")
def test_one_of_two_lists_in_a_table(fixed):
    model, log = mlp(1), collections.defaultdict(list)
    with torch.no_grad():
        for _ in range(20):
            result = model(rows(4))
            log["sums"].append(result.sum().item())
            log["outputs"].append(result.cpu() if fixed else result)  # culprit


@cause("growth", "grow by 4.2 MB a pass")
def test_a_leak_in_the_first_half_of_the_run(fixed):
    model, features = mlp(), []
    with torch.no_grad():
        for _ in range(10):
            features += [] if fixed else [model(rows(4))]  # culprit
    train(model, sgd(model), steps=20)


@cause("growth", "grow by 4.2 MB a pass")
def test_a_comprehension(fixed):
    model = mlp(1)
    with torch.no_grad():
        return [model(rows(4)).cpu() if fixed else model(rows(4)) for _ in range(16)]  # culprit


@cause("growth", "join them once")
def test_a_tensor_that_is_joined_in_two_steps(fixed):
    model, key_values = mlp(1), rows(4)
    with torch.no_grad():
        for _ in range(12):
            longer = torch.cat(  # culprit
                [key_values[: 1024 if fixed else None], model(rows(4))]
            )
            key_values = longer
            del longer


@cause("growth", "autograd graph behind `total`")
def test_a_sum_of_losses(fixed):
    model, total = mlp(), 0
    for _ in range(10):
        with torch.set_grad_enabled(not fixed):
            loss = model(rows(4)).square().mean()
        total += loss  # culprit


@cause("growth", "512 B a pass", mib=300 * 512 / 2**20)
def test_a_scalar_for_each_step(fixed):
    model, history = mlp(1), []
    for _ in range(300):
        loss = model(rows(1)).mean()
        loss.backward()
        history.append({"loss": loss.item() if fixed else loss.detach()})  # culprit


@cause("growth", "handle.remove()", mib=48)
def test_hooks_that_are_never_removed(fixed):
    class Probe:
        def __init__(self, layer):
            self.handle = layer.register_forward_hook(self.look)  # culprit

        def look(self, layer, inputs, output):
            self.copy = output.detach().clone()

    model = mlp(2)
    for _ in range(12):
        probe = Probe(model[0])
        model(rows(4)).sum().backward()
        if fixed:
            probe.handle.remove()


@cause("growth", "held by `seen`")
def test_a_hook_that_fills_a_list(fixed):
    def look(layer, inputs, output):
        seen.append(output.detach().cpu() if fixed else output.detach())  # culprit

    model, seen = mlp(2), []
    model[0].register_forward_hook(look)
    train(model, sgd(model), steps=12)


@cause("growth", "lru_cache of")
def test_a_cached_function(fixed):
    @functools.lru_cache(maxsize=1 if fixed else None)  # culprit
    def mask(step):
        return rows(4)

    model = mlp(1)
    with torch.no_grad():
        for step in range(14):
            model(mask(step))


@cause("growth", "create_graph=True")
def test_a_backward_pass_that_records_itself(fixed):
    for _ in range(8):
        point = rows(4).requires_grad_()
        LEAKED[id(point)] = point
        point.sin().exp().sum().backward(create_graph=True)  # culprit
        if fixed:
            point.grad = None


@cause("growth", "held by `models`")
def test_the_models_of_a_sweep(fixed):
    models = []
    for _ in range(8):
        model = mlp()
        train(model, sgd(model), steps=2)
        models.append(model.cpu() if fixed else model)  # culprit


@cause("growth", "join them once")
def test_a_module_that_lengthens_a_tensor_at_each_training_step(fixed):
    class Remembering(nn.Linear):
        memory = None

        def forward(self, x):
            earlier = x.detach() if fixed or self.memory is None else self.memory
            self.memory = torch.cat([self.memory if earlier is self.memory else earlier, x.detach()])  # culprit
            return super().forward(x)

    model = Remembering(1024, 1024, device="cuda")
    train(model, sgd(model), steps=12)


@cause("accumulation", "held by `predictions`")
def test_a_list_for_each_evaluation(fixed):
    model = mlp(1)
    for _ in range(3):
        predictions = []
        with torch.no_grad():
            for _ in range(14):
                predictions.append(model(rows(8)).cpu() if fixed else model(rows(8)))  # culprit


@cause("growth", "held by `outputs`")
def test_a_short_loop_that_stores_through_a_function(fixed):
    def keep(store, value):
        store.append(value.cpu() if fixed else value)

    model, outputs = mlp(1), []
    with torch.no_grad():
        for _ in range(5):
            result = model(rows(4))
            keep(outputs, result)  # culprit


@cause("growth", "held by `results`")
def test_training_with_no_module(fixed):
    weight, results = rows(4).requires_grad_(), {}
    for step in range(12):
        output = weight.tanh()
        output.sum().backward()
        results[0 if fixed else step] = output.detach()  # culprit


@cause("growth", "over 30 passes", needs_explain=True)
def test_an_early_leak_with_no_model(fixed):
    point, results = rows(4), []
    for _ in range(30):
        results += [] if fixed else [point.sin()]  # culprit
    for _ in range(200):
        point.sum()


class Watching(nn.Identity):
    seen = []  # noqa: RUF012


@cause("growth", "Watching.seen`")
def test_a_list_on_a_class(fixed):
    model = mlp(1)
    Watching.seen.clear()
    with torch.no_grad():
        for _ in range(8):
            result = model(rows(4))
            Watching.seen.append(result.cpu() if fixed else result)  # culprit


@cause("growth", "held by `answers`")
def test_a_server_with_threads(fixed):
    def serve(request):
        with torch.inference_mode():
            answers[0 if fixed else request] = model(rows(4))  # culprit

    # Deep, so that what the other thread happens to be done with is never a fifth of the peak.
    model, answers = mlp(layers=16), {}
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(serve, range(24)))


@cause("growth", "held by `answers`")
def test_a_leak_with_one_high_reading_near_its_end(fixed):
    model, answers = mlp(), []
    with torch.inference_mode():
        for request in range(24):
            answers.append(model(rows(20 if request == 20 else 4)))  # culprit
            if fixed:
                answers.clear()
            elif request == 21:
                del answers[20]


@cause("growth", "held by `outputs`")
def test_a_leak_that_ends_in_an_error_is_not_blamed_on_its_traceback(fixed):
    limit_to(600)
    model, outputs = mlp(), []
    for _ in range(50):
        result = model(rows(16))
        result.mean().backward()
        outputs.append(result.sum().item() if fixed else result)  # culprit
