"""Real experiment trackers under a dry run. Each reports to a server on loopback, which has to get nothing."""

import os

import pytest
from servers import hub_variables, serving
from support import memprof, write

from line_memprof import load_stats

KEY = "0" * 40
TRACKERS = {
    "wandb": f"""
        os.environ.update(WANDB_MODE="online", WANDB_BASE_URL=URL)
        import wandb
        wandb.login(key="{KEY}")
        with wandb.init(project="trial", mode="online", config={{"width": 8}}) as run:
            wandb.watch(model)
            wandb.log({{"loss": loss * wandb.config.width}})
            run.log_artifact(wandb.Artifact("weights", "model"))
    """,
    "mlflow": """
        import mlflow
        mlflow.set_tracking_uri(URL)
        mlflow.set_experiment("trial")
        with mlflow.start_run() as run:
            mlflow.log_metric("loss", loss)
            mlflow.log_artifact(__file__)
        assert mlflow.get_run(run.info.run_id).data.metrics == {"loss": loss}
        mlflow.MlflowClient().create_registered_model("trial")
    """,
    "comet_ml": f"""
        os.environ["COMET_URL_OVERRIDE"] = URL + "/clientlib/"
        import comet_ml
        comet_ml.login(api_key="{KEY}")
        for begin in comet_ml.Experiment, lambda **options: comet_ml.start(online=True, **options):
            experiment = begin(api_key="{KEY}")
            experiment.log_metric("loss", loss)
            experiment.end()
    """,
    "neptune": """
        import base64, json, neptune
        token = base64.b64encode(json.dumps({"api_address": URL, "api_url": URL, "api_key": "0"}).encode()).decode()
        run = neptune.init_run(project="me/trial", api_token=token, mode="async")
        run["loss"].append(loss)
        run.stop()
    """,
    "clearml": """
        os.environ.update(CLEARML_API_HOST=URL, CLEARML_WEB_HOST=URL, CLEARML_FILES_HOST=URL)
        import clearml
        clearml.Task.set_offline(False)
        task = clearml.Task.init("trials", "trial")
        task.get_logger().report_scalar("loss", "train", loss, 0)
        task.close()
    """,
    "trainer": """
        os.environ.update(WANDB_BASE_URL=URL, MLFLOW_TRACKING_URI=URL)
        from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
        config = LlamaConfig(vocab_size=2048, hidden_size=64, intermediate_size=64, num_hidden_layers=1)
        model = LlamaForCausalLM(config)
        arguments = TrainingArguments("out", max_steps=2, save_steps=1, push_to_hub=True, report_to=["wandb", "mlflow"])
        Trainer(model, arguments, train_dataset=[{"input_ids": [1] * 8, "labels": [1] * 8}] * 16).train()
    """,
}
START = """
        import os, sys, torch
        URL, model = sys.argv[1], torch.nn.Linear(8, 8).cuda()
        loss = model.weight.sum().item()
"""


@pytest.mark.parametrize("tracker", TRACKERS)
def test_the_job_goes_on_and_nothing_is_sent(folder, tracker):
    with serving() as server:
        script = write("job.py", START + TRACKERS[tracker])
        memprof("--dry-run", "-l", script, server.url, env=hub_variables(server, folder / "home"))
    assert server.writes == [] and sorted(os.listdir()) == ["job.py", "job.py.memprof"]
    document = load_stats("job.py.memprof").document
    assert document["verdict"]["outcome"] == "fits" and "refused" not in document["run"]
