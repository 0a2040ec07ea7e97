#!/bin/bash
# A strong-scaling study over two nodes. With gpuscale's environment active:
#
#     sbatch experiments/cluster.sbatch --data floodnet --network resnet18
#     sbatch --nodes=4 experiments/cluster.sbatch -- torchrun train.py --batch {device_batch}
#
#SBATCH --job-name=gpuscale
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --time=2:00:00

# With exec, Slurm's signals reach gpuscale, which then says how to resume.
exec gpuscale strong --slurm "$@"
