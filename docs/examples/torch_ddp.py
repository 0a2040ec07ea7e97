"""PyTorch DistributedDataParallel, with a process for each device.

gpuscale strong --batch 256 --explain -- torchrun --standalone --nproc-per-node {devices} \\
    docs/examples/torch_ddp.py --batch {device_batch} --fraction {fraction} --epochs {epochs}
"""

import argparse
import os

import torch
from torch import distributed, nn

import gpuscale

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=128, help="on each device")
parser.add_argument("--fraction", type=float, default=1)
parser.add_argument("--epochs", type=int, default=6)
options = parser.parse_args()

on_gpu = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
if on_gpu:
    torch.cuda.set_device(device)
distributed.init_process_group("nccl" if on_gpu else "gloo")
ranks = distributed.get_world_size()

x = torch.randn(int(8192 * options.fraction) // ranks, 256, device=device)  # This rank's share; random numbers.
y = (x[:, :1] > 0).float()
network = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1))
model = nn.parallel.DistributedDataParallel(network.to(device))
optimizer = torch.optim.Adam(model.parameters())

for _ in range(options.epochs):
    with gpuscale.epoch(samples=len(x), devices=ranks) as epoch:
        for inputs, targets in zip(x.split(options.batch), y.split(options.batch), strict=True):
            optimizer.zero_grad()
            loss = nn.functional.binary_cross_entropy_with_logits(model(inputs), targets)
            loss.backward()
            optimizer.step()
        epoch.loss = loss.detach()
distributed.destroy_process_group()
