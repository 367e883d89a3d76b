"""A diffusers pipeline with SDXL's VAE."""

import diffusers
import torch

DEVICE, DTYPE = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
SIZE, WIDTH = (1024, 640) if DEVICE == "cuda" else (64, 32)

torch.manual_seed(0)
vae = diffusers.AutoencoderKL(
    down_block_types=["DownEncoderBlock2D"] * 4,
    up_block_types=["UpDecoderBlock2D"] * 4,
    block_out_channels=[128, 256, 512, 512],
    sample_size=SIZE // 2,
)
unet = diffusers.UNet2DConditionModel(
    sample_size=SIZE // 8,
    block_out_channels=[WIDTH, 2 * WIDTH],
    down_block_types=["DownBlock2D", "CrossAttnDownBlock2D"],
    up_block_types=["CrossAttnUpBlock2D", "UpBlock2D"],
    cross_attention_dim=768,
)
scheduler = diffusers.EulerDiscreteScheduler(steps_offset=1)
pipe = diffusers.StableDiffusionPipeline(vae.to(DTYPE), None, None, unet.to(DTYPE), scheduler, None, None, None, False)
pipe = pipe.to(DEVICE)
prompts = torch.randn(4, 77, 768).to(DEVICE, DTYPE)
images = pipe(prompt_embeds=prompts, negative_prompt_embeds=prompts, num_inference_steps=2, output_type="pt").images
result = images.float().mean((1, 2, 3)).tolist()
