import hydra
import torch
from net import Net


@hydra.main(config_path="conf", config_name="config", version_base=None)
def main(cfg):
    model = Net(use_ckpt=cfg.model.recompute, depth=cfg.model.depth).cuda()
    opt = hydra.utils.instantiate(cfg.optimizer, model.parameters())
    for _ in range(100):
        with torch.autocast("cuda", torch.bfloat16, enabled=cfg.amp):
            loss = model(torch.randn(cfg.data.batch_size, 512, device="cuda")).float().mean()
        loss.backward()
        opt.step()
        opt.zero_grad()


main()
